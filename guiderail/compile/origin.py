"""The work that a loaded machine brought from its file, and when that may stand in for compiling."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

from guiderail.compile.lowering import build_automaton, is_free, lower_spec, satisfiable
from guiderail.compile.processors.descriptions import HealedToken, Processor
from guiderail.compile.processors.guarantees import is_guarantee
from guiderail.compile.spec import Spec
from guiderail.errors import ArtifactError, collecting_warnings, warn
from guiderail.fsm.automaton import Automaton
from guiderail.fsm.automaton.program import Node, Program
from guiderail.fsm.lexicon import Lexicon
from guiderail.fsm.snapshots.restoring import RestoredAutomaton
from guiderail.fsm.snapshots.snapshot import Snapshot
from guiderail.fsm.tables.tables import Tables
from guiderail.limits import Limits


def lowering_limits(limits: Limits) -> tuple[int, ...]:
    """Those that can change a program, since a front end may narrow or skip what is past them."""
    return limits.product_terms, limits.schema_steps, limits.assertion_steps


class Origin:
    """Two are equal if their files were.

    Nothing proves that a file's program is that of its spec. So a compiler keeps a loaded machine under its
    origin as well as its spec, and never hands it to someone who only gave the spec.
    """

    def __init__(
        self,
        identity: tuple[bytes, ...],
        spec: Spec,
        limits: tuple[int, ...],
        warnings: tuple[str, ...],
        snapshot: Snapshot | None,
        read_tables: Callable[[], Tables | str | None],
    ) -> None:
        self._identity, self._spec, self._limits, self._warnings = identity, spec, limits, warnings
        self._snapshot, self._read_tables = snapshot, read_tables

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Origin) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity[0])  # the checksum; the other parts are long

    def serves(self, spec: Spec, limits: Limits) -> bool:
        """Whether this spec has the stored program. Stop ids and most processors are no part of that."""
        own = len(self._spec.processors)
        return (
            lowering_limits(limits) == self._limits
            and spec.guided == self._spec.guided
            and spec.processors[:own] == self._spec.processors
            and not any(map(_changes_program, spec.processors[own:]))
        )

    def build(self, spec: Spec, lexicon: Lexicon) -> Automaton:
        """For a spec that this serves. It warns as compiling would."""
        if (snapshot := self._snapshot) is None:
            return build_automaton(spec, lexicon)
        ends = lexicon.vocabulary.eos_token_ids + spec.stop_token_ids
        try:
            automaton = RestoredAutomaton(snapshot, lexicon, ends, passes_special=is_free(spec), source=self)
        except ValueError as error:
            raise ArtifactError(f"the file is damaged: snapshot: {error}") from None
        for message in self._warnings:
            warn(message)
        return satisfiable(automaton, spec)

    def lower(self, program: Program) -> Node:
        with collecting_warnings():  # they were given when the machine was loaded
            return lower_spec(self._spec, program)

    def discard(self) -> None:
        self._snapshot = None

    def tables_for(self, spec: Spec) -> Tables | str | None:
        """The stored tables or the reason why there are none; None if they must be built."""
        return self._tables if spec == self._spec else None

    @cached_property
    def _tables(self) -> Tables | str | None:
        return self._read_tables()


def _changes_program(processor: Processor) -> bool:
    return is_guarantee(processor) or isinstance(processor, HealedToken)
