"""From a program's nodes to one graph for each of its rules."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence

from guiderail.cli.drawing import labels
from guiderail.cli.drawing.characters import unfold
from guiderail.cli.drawing.graph import END, SKIP, Edge, Graph
from guiderail.cli.drawing.labels import described, literal
from guiderail.compile.memo import term_names
from guiderail.fsm.automaton import program as ops
from guiderail.fsm.automaton.program import END_OF_TEXT, FAIL, NODE_WIDTH, RETURN, Node, Program
from guiderail.fsm.lexicon import NOTHING, Term
from guiderail.fsm.lexicon.terms import UNBOUNDED

_MOST_NODES = 240  # of the program, over all rules; Graphviz's layout time climbs steeply beyond
_MOST_EXPANSIONS = 8  # of lazy nodes, which may go on for ever
_MOST_STATES = 32  # of one regular term


class Rules:
    """`graphs` has the whole output first, by the name "root", and then each rule that is called.

    `starts` has their first nodes, in the same order.
    """

    def __init__(self, program: Program, first: Node) -> None:
        self.graphs: dict[str, Graph] = {}
        self.is_partial = False
        self._program = program
        self._nodes_left = _MOST_NODES
        self._expansions: dict[Node, Node] = {}
        self.starts = [self._past_aliases(first)]
        for number, rule in enumerate(self.starts):  # which grows meanwhile
            if self._nodes_left <= 0:
                self.is_partial = True
                break
            self.graphs[_rule_name(number)] = Graph(rule, self._edges_from(rule))

    def _edges_from(self, first: Node) -> Iterator[Edge]:
        nodes = [first]
        for node in nodes:  # breadth first, so that it is the far end of a large machine that is left out
            self._nodes_left -= 1
            if self._nodes_left < 0 and node != RETURN:
                self.is_partial = True
                yield Edge(node, described("not drawn"), END)
                continue
            for edge in self._edges_of(node):
                yield edge
                if isinstance(edge.target, int) and edge.target not in nodes:
                    nodes.append(edge.target)

    def _edges_of(self, node: Node) -> Iterator[Edge]:
        operation, then, first, second, third = self._fields(node)
        match operation:
            case ops.OP_RETURN:
                yield Edge(node, SKIP, END)
            case ops.OP_FORK:
                yield from (Edge(node, SKIP, branch) for branch in (then, first) if branch != FAIL)
            case ops.OP_TEXT:
                yield Edge(node, literal(self._text(first)), then)
            case ops.OP_TOKEN if first != second:
                yield Edge(node, described(f"a token from {first} to {second}"), then)
            case ops.OP_TOKEN:
                yield Edge(node, labels.token(self._program.lexicon.vocabulary, first), then)
            case ops.OP_CALL:
                yield Edge(node, described(self._call(first)), then)
            case ops.OP_REPEAT:
                yield Edge(node, described(f"{self._call(first)}, {_times(third, second)} times"), then)
            case ops.OP_LAZY if (expansion := self._expand(node)) is not None:
                yield Edge(node, SKIP, expansion)
            case ops.OP_LAZY:
                yield Edge(node, described("the rest, built on demand"), END)
            case ops.OP_MEMBERS | ops.OP_ITEMS:
                yield from self._loop(node, self._listed(first), then)
            case ops.OP_LEXEME | ops.OP_CAPTURE if first != NOTHING:
                yield from self._lexeme(node, first, self._limits(first, second, third), then)
            case ops.OP_TERMINAL:
                yield from self._lexeme(node, first, [], then)
            case ops.OP_TOKEN_LIMITED:
                yield from self._lexeme(node, first, [f"≤ {second} tokens"], then)

    def _loop(self, node: Node, choices: Sequence[Node], again: Node) -> Iterator[Edge]:
        """Members in any order, or unique items."""
        after: Hashable = (again, "again")
        for choice in choices:
            operation, then, term, number, is_required = self._fields(choice)
            if operation == ops.OP_MEMBER and then != FAIL:
                times = (
                    "once"
                    if is_required
                    else "any number of times"
                    if number == ops.REPEATABLE
                    else "at most once"
                )
                yield Edge(node, described(f"{self._call(then)}, {times}"), after)
            elif operation == ops.OP_CAPTURE and term != NOTHING:
                _, tail, tag, _, _ = self._fields(then)
                lexicon = self._program.lexicon
                unused = "once" if tag else f"unused {labels.json_label(lexicon, term) or 'value'}"
                yield Edge(
                    node, described(unused if tail == RETURN else f"{unused}, {self._call(tail)}"), after
                )
        _, _, separator, _, _ = self._fields(self._fields(again)[1])
        yield Edge(after, labels.json_label(self._program.lexicon, separator) or SKIP, node)
        yield Edge(after, SKIP, END)

    def _listed(self, place: int, header: int = 1) -> Sequence[int]:
        lists = self._program.lists
        return lists[place + header : place + header + lists[place]]

    def _lexeme(self, node: Node, term: Term, limits: list[str], then: Node) -> Iterator[Edge]:
        lexicon, label = self._program.lexicon, labels.json_label(self._program.lexicon, term)
        if label is None and not limits and (fsm := unfold(lexicon, term, _MOST_STATES)):
            states: list[Hashable] = [(node, state) for state in range(len(fsm.edges))]
            self._nodes_left -= len(states)
            yield Edge(node, SKIP, states[0])
            for source, outgoing in zip(states, fsm.edges, strict=True):
                yield from (Edge(source, labels.characters(chars), states[to]) for chars, to in outgoing)
            yield from (Edge(states[state], SKIP, then) for state in fsm.finals)
            return
        label = label or labels.summary(lexicon, term, term_names(lexicon).plain)
        before, quote, after = label.rpartition("›")
        yield Edge(node, ", ".join([before, *limits]) + quote + after if quote else label, then)

    def _limits(self, term: Term, most_units: int, words: int) -> list[str]:
        limits = []
        if most_units != UNBOUNDED:
            limits.append(f"length ≤ {most_units - 2 * (term in term_names(self._program.lexicon).quoted)}")
        if excluded := self._listed(words, ops.WORDS_HEADER):
            limits.append(f"not {labels.listed(map(self._text, excluded))}")
        return limits

    def _expand(self, lazy: Node) -> Node | None:
        """None where what follows depends on a captured text."""
        if (
            lazy not in self._expansions
            and len(self._expansions) < _MOST_EXPANSIONS
            and not self._gets_capture(lazy)
        ):
            self._expansions[lazy] = self._program.expanders[lazy](b"")
        return self._expansions.get(lazy)

    def _gets_capture(self, lazy: Node) -> bool:
        operations = self._program.code[::NODE_WIDTH]
        pending = [node for node, operation in enumerate(operations) if operation == ops.OP_CAPTURE]
        seen = set(pending)
        while pending:
            operation, then, other, _, _ = self._fields(pending.pop())
            if operation != ops.OP_LAZY:
                fresh = ({then, other} if operation == ops.OP_FORK else {then}) - seen
                seen |= fresh
                pending += fresh
        return lazy in seen

    def _call(self, rule: Node) -> str:
        if (rule := self._past_aliases(rule)) not in self.starts:
            self.starts.append(rule)
        return _rule_name(self.starts.index(rule))

    def _past_aliases(self, node: Node) -> Node:
        """A node that was declared before it was defined is a fork with one branch."""
        seen = set()
        while node not in seen and (fields := self._fields(node))[0] == ops.OP_FORK and fields[2] == FAIL:
            seen.add(node)
            node = fields[1]
        return node

    def _fields(self, node: Node) -> Sequence[int]:
        return self._program.code[node * NODE_WIDTH : (node + 1) * NODE_WIDTH]

    def _text(self, start: int) -> str:
        texts = self._program.texts
        return texts[start : texts.index(END_OF_TEXT, start)].decode(errors="backslashreplace")


def _times(least: int, most: int) -> str:
    return f"{least} or more" if most == UNBOUNDED else str(least) if least == most else f"{least} to {most}"


def _rule_name(number: int) -> str:
    return f"rule {number}" if number else "root"
