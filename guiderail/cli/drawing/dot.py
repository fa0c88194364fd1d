"""Writes graphs in DOT."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator

from guiderail.cli.drawing.graph import END, SKIP, Graph
from guiderail.cli.drawing.labels import described
from guiderail.cli.drawing.rules import Rules
from guiderail.fsm.automaton.program import Node, Program

_MOST_ALTERNATIVES = 8  # on one edge
_PREAMBLE = """\
digraph machine {
  graph [rankdir=LR, fontname="Helvetica", fontsize=11, color="#c8ccd2", style=rounded];
  graph [ranksep=0.15, nodesep=0.3];
  node [shape=circle, label="", width=0.16, style=filled, fillcolor="#dbe7f5", color="#3b6ea5"];
  edge [fontname="Courier", fontsize=11, color="#59636e", arrowsize=0.6];"""


def draw(program: Program, first: Node) -> str:
    rules = Rules(program, first)
    # A recursive schema is written once in line and once as a rule, and one drawing does for both.
    root, *others = (list(_statements(graph, "")) for graph in rules.graphs.values())
    if root in others and not rules.is_partial:
        rules = Rules(program, rules.starts[1 + others.index(root)])
    lines = [_PREAMBLE]
    if rules.is_partial:
        lines.append('  label="Only the start of this machine is drawn.";')
    # Graphviz stacks clusters from the bottom up.
    for number, (name, graph) in reversed(list(enumerate(rules.graphs.items()))):
        body = list(_statements(graph, f"r{number}_"))
        if len(rules.graphs) > 1:
            body = [
                f"subgraph cluster_{number} {{",
                f"  label={quote(name)}; labeljust=l;",
                *(f"  {line}" for line in body),
                "}",
            ]
        lines += (f"  {line}" for line in body)
    return "\n".join([*lines, "}\n"])


def quote(text: str) -> str:
    """Graphviz reads backslash escapes and HTML entities in a label."""
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;").replace("\n", "\\n")
    return f'"{escaped}"'


def _statements(graph: Graph, prefix: str) -> Iterator[str]:
    numbers: dict[Hashable, int] = {}

    def name(node: Hashable) -> str:
        return f"{prefix}{numbers.setdefault(node, len(numbers))}"

    yield f"{prefix}in [shape=point, width=0.05];"
    yield f"{prefix}in -> {name(graph.start)};"
    finals: list[Hashable] = [END] if graph.start == END else []
    labels_of = defaultdict(list)
    for source, label, target in graph.edges:
        if target == END:
            finals.append(source if label == SKIP else END)
        if target != END or label != SKIP:
            labels_of[name(source), name(target), label == SKIP].append(label)
    for (source, target, is_skip), labels in labels_of.items():
        labels.sort()
        if len(labels) > _MOST_ALTERNATIVES:
            labels[_MOST_ALTERNATIVES - 1 :] = [described(f"{len(labels) - _MOST_ALTERNATIVES + 1} more")]
        style = "style=dashed" if is_skip else "label=" + quote("\n".join(labels))
        yield f"{source} -> {target} [{style}];"
    yield from (f"{name(node)} [shape=doublecircle, width=0.1];" for node in dict.fromkeys(finals))
