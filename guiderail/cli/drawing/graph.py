"""A graph with labelled edges, and the rewriting that makes it small."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import NamedTuple

END = "end"
SKIP = ""  # the label of an edge that takes no text

_LONGEST_JOINED = 44


class Edge(NamedTuple):
    source: Hashable
    label: str
    target: Hashable


class Graph:
    """Its texts are the paths from `start` to END. No rewriting changes them."""

    def __init__(self, start: Hashable, edges: Iterable[Edge]) -> None:
        self.start, self.edges = start, list(edges)
        self._drop_dead_ends()
        while self._contract_skip() or self._join_chains():
            pass

    def _drop_dead_ends(self) -> None:
        live: set[Hashable] = {END}
        while more := {edge.source for edge in self.edges if edge.target in live} - live:
            live |= more
        self.edges = [edge for edge in self.edges if edge.target in live]

    def _degrees(self) -> tuple[Counter[Hashable], Counter[Hashable]]:
        into = Counter([self.start, *(edge.target for edge in self.edges)])
        return into, Counter(edge.source for edge in self.edges)

    def _contract_skip(self) -> bool:
        """Merge the ends of a skip that is the only way out of one or into the other."""
        self.edges = [edge for edge in dict.fromkeys(self.edges) if edge.label or edge.source != edge.target]
        into, out_of = self._degrees()
        for skip in self.edges:
            if skip.label == SKIP and (
                out_of[skip.source] == 1 or (into[skip.target] == 1 and skip.target != END)
            ):
                merged = {skip.source: skip.target}
                self.edges = [
                    Edge(merged.get(source, source), label, merged.get(target, target))
                    for source, label, target in self.edges
                ]
                self.start = merged.get(self.start, self.start)
                return True
        return False

    def _join_chains(self) -> bool:
        """Make one edge of two that are the only ways into and out of a node."""
        into, out_of = self._degrees()
        edges: dict[int, Edge] = dict(enumerate(self.edges))
        leaving = {
            edge.source: i for i, edge in edges.items() if into[edge.source] == out_of[edge.source] == 1
        }
        for i in list(edges):
            while i in edges and (following := leaving.get(edges[i].target, i)) != i:
                label = edges[i].label + edges[following].label
                if len(label) > _LONGEST_JOINED:
                    break
                edges[i] = Edge(edges[i].source, label, edges.pop(following).target)
        has_changed, self.edges = len(edges) < len(self.edges), list(edges.values())
        return has_changed
