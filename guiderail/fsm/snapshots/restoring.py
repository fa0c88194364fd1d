"""From a snapshot to an automaton in any lexicon of the same vocabulary."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from functools import partial
from typing import Protocol, cast

import numpy as np
from numpy.typing import NDArray

from guiderail.errors import ArtifactError
from guiderail.fsm.automaton import loading
from guiderail.fsm.automaton.automaton import Automaton
from guiderail.fsm.automaton.program import LEXEMES, NODE_WIDTH, Node, Program
from guiderail.fsm.lexicon.lexicon import Lexicon
from guiderail.fsm.lexicon.terms import Terms
from guiderail.fsm.native import Owner, entry
from guiderail.fsm.snapshots.nodes import Listing, check_nodes, checked_code
from guiderail.fsm.snapshots.snapshot import TEXT_MARGIN, Snapshot
from guiderail.fsm.snapshots.terms import Intake, open_scope, take_terms


def take_in(snapshot: Snapshot, lexicon: Lexicon) -> tuple[Owner[Intake], bytes]:
    """Its terms, and its code with the lexicon's terms; or raise ValueError."""
    intake, listing, terms = Owner(Intake), Owner(Listing), cast(Terms, lexicon.data)
    if not entry(take_terms)(terms, intake.data, snapshot.terms):
        raise ValueError("a term is malformed")
    first, stored, texts = int(snapshot.first[0]), snapshot.code.tobytes(), snapshot.texts.tobytes()
    if not texts.endswith(TEXT_MARGIN) or not entry(check_nodes)(
        listing.data, terms, intake.data, first, stored, texts, snapshot.lists
    ):
        raise ValueError("a node is malformed")
    return intake, cast(bytes, entry(checked_code)(listing.data))


class Source(Protocol):
    """What a snapshot was made from."""

    def lower(self, program: Program) -> Node:
        """Write its program again."""

    def discard(self) -> None:
        """Use the snapshot no more, since it has proved to differ from that program."""


class RestoredAutomaton(Automaton):
    """Raises ValueError if the snapshot is malformed.

    Lazy nodes cannot be stored, since their expanders are Python closures. So when a sequence first gets to
    one, the source writes the program again. A front end writes the same nodes every time, so its expanders
    then belong to the nodes that are loaded already. The two programs are compared to make sure.
    """

    __slots__ = ("_snapshot", "_unloaded")

    def __init__(
        self,
        snapshot: Snapshot,
        lexicon: Lexicon,
        end_tokens: Sequence[int],
        *,
        passes_special: bool,
        source: Source,
    ) -> None:
        intake, code = take_in(snapshot, lexicon)
        program = Program(weakref.proxy(lexicon))
        for node in snapshot.lazy_nodes():
            program.expanders[node] = partial(_expand_first, snapshot, program, source, node)
        self._snapshot = snapshot  # the lexicon reads its cells for as long as this automaton lives
        self._unloaded: tuple[bytes, ...] = code, snapshot.texts.tobytes(), snapshot.lists.tobytes()
        super().__init__(program, int(snapshot.first[0]), end_tokens, passes_special=passes_special)
        if not entry(open_scope)(self.data, intake.data, snapshot.marks, snapshot.keys, snapshot.cells):
            raise ValueError("a mark or a key is malformed")

    def _load(self, program: Program) -> None:
        """The first nodes are the snapshot's. Only those of expansions come from the program."""
        if not self._unloaded:
            super()._load(program)
            return
        entry(loading.load)(self.data, *self._unloaded)
        self._unloaded, snapshot = (), self._snapshot
        self._loaded = len(snapshot.code), len(snapshot.texts), len(snapshot.lists)


def _expand_first(snapshot: Snapshot, program: Program, source: Source, node: Node, capture: bytes) -> Node:
    """Fill the empty program, which gives its lazy nodes their own expanders, and then expand this one."""
    program.expanders.clear()
    first = source.lower(program)
    program.texts += TEXT_MARGIN
    is_same = (
        first == snapshot.first[0]
        and np.array_equal(_without_terms(program.code), _without_terms(snapshot.code))
        and program.texts == snapshot.texts.tobytes()
        and np.array_equal(program.lists, snapshot.lists)
    )
    if not is_same:
        source.discard()
        raise ArtifactError("the saved machine's program is not that of its spec; save it again")
    return program.expanders[node](capture)


def _without_terms(code: Sequence[int] | NDArray[np.int32]) -> NDArray[np.int32]:
    nodes = np.array(code, np.int32).reshape(-1, NODE_WIDTH)
    nodes[np.isin(nodes[:, 0], LEXEMES), 2] = 0
    return nodes
