"""Counting the work of kernels, and stopping one that has done too much.

A *step* of work takes some 25 ns, and leaves at most some 30 bytes in the tables. Kernels call `spend` only
where all that they have cached is whole, so the exception that it raises spoils nothing but scratch vectors.
"""

from __future__ import annotations

from guiderail.fsm.lexicon.terms import Terms
from guiderail.fsm.native import Struct, inline

NO_DEADLINE = 0


class Work(Struct):
    """The counts only grow. With `Terms.lookups`, they add up to `work_done`."""

    steps: int
    nodes: int  # of tries, walked
    cached_nodes: int  # those whose walk was finished and kept
    deadline: int  # of `work_done`
    has_overrun: int  # since the deadline was set
    pause: int  # a deadline of `work_kept`


class Overrun(Exception):
    """Raised and caught within one call of a kernel."""


@inline
def work_done(work: Work, terms: Terms) -> int:
    return work.steps + 2 * terms.lookups + (work.nodes >> 2)


@inline
def work_kept(work: Work, terms: Terms) -> int:
    """The work that need not be done again if the kernel is stopped and called anew."""
    return 2 * terms.lookups + (work.cached_nodes >> 2)


@inline
def spend(work: Work, terms: Terms, steps: int) -> None:
    work.steps += steps
    if work.deadline != NO_DEADLINE and (
        work_done(work, terms) > work.deadline or work_kept(work, terms) > work.pause
    ):
        work.has_overrun = 1
        raise Overrun
