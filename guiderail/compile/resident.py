"""A machine's ahead-of-time tables, built once and kept for as long as the machine is."""

from __future__ import annotations

from weakref import WeakKeyDictionary

from guiderail.compile.machine import Machine
from guiderail.fsm.tables.build import build_tables
from guiderail.fsm.tables.tables import Tables

_known: WeakKeyDictionary[Machine, Tables | str] = WeakKeyDictionary()


def tables_of(machine: Machine) -> Tables | str:
    """The tables, or why the machine has none and is streamed."""
    if machine._rules:
        return "it has processors"
    tables = _known.get(machine)
    if tables is None:
        tables = _known[machine] = build_tables(machine._automaton)
    return tables


def adopt_tables(machine: Machine, tables: Tables | str) -> None:
    """Spare the build, with checked tables that were built for the same request and vocabulary."""
    _known[machine] = tables


def known_tables(machine: Machine) -> Tables | str | None:
    """What `tables_of` would return, or None if that would take a build."""
    return _known.get(machine)
