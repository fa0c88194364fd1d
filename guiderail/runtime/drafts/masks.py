"""Checking drafts against the masks that their rows will get."""

from __future__ import annotations

from guiderail.fsm.automaton.arena import DEAD, PENDING
from guiderail.fsm.automaton.loading import is_end_token
from guiderail.fsm.automaton.queries import next_state
from guiderail.fsm.lexicon.terms import has_bit
from guiderail.fsm.native import kernel
from guiderail.runtime.drafts.learner import Learner
from guiderail.runtime.jobs import NOT_FORCED, find_masks, write_bits
from guiderail.runtime.slots import Table, take


@kernel
def count_allowed(learner: Learner, table: Table, index: int, tokens: bytes, max_tokens: int) -> int:
    """How many of these tokens the slot's masks allow in turn, short of an end token; or PENDING.

    `max_tokens` may be below the slot's own. The model's own token must still fit after the last.
    """
    record = table.records[index]
    arena, state, max_tokens = record.arena, record.state, min(max_tokens, record.max_tokens)
    take(learner.given, tokens)
    table.batch.jobs.clear()
    job = table.batch.jobs.add()
    job.arena, job.max_tokens, job.min_tokens, job.forced = arena, max_tokens, 0, NOT_FORCED
    for i in range(len(learner.given)):
        token, job.state, job.length = learner.given[i], state, record.length + i
        if job.length + 1 >= max_tokens or is_end_token(arena, token):
            return i
        if not find_masks(job):
            return PENDING
        if job.hit_limit or job.tight_mask != job.whole_mask:
            learner.bits.resize(arena.shared.sets.width)
            write_bits(job, job.tight_mask, learner.bits.cells(0, len(learner.bits)))
            if not has_bit(learner.bits, 0, token):
                return i
        state = next_state(arena, state, token)
        if state <= DEAD:
            return PENDING if state == PENDING else i
    return len(learner.given)
