"""Writes a state machine out as nodes, without recursion."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from guiderail.fsm.automaton.program import Node, Program

State = TypeVar("State", bound=Hashable)


class States:
    """Gives each state one node at once, and builds what the node stands for later."""

    __slots__ = ("_nodes", "_program", "_waiting")

    def __init__(self, program: Program) -> None:
        self._program = program
        self._nodes: dict[Hashable, Node] = {}
        self._waiting: list[tuple[Node, Callable[[Any], Node], Any]] = []

    def node(self, build: Callable[[State], Node], state: State) -> Node:
        key = (build, state)
        node = self._nodes.get(key)
        if node is None:
            node = self._nodes[key] = self._program.forward()
            self._waiting.append((node, build, state))
        return node

    def finish(self, spend: Callable[[int], None] | None = None) -> None:
        """Build all the states that were asked for, and those that they lead to."""
        waiting = self._waiting
        while waiting:
            node, build, state = waiting.pop()
            self._program.define(node, build(state))
            if spend:
                spend(20)
