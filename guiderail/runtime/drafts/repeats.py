"""Drafts for free text, from the same sequence alone.

The items of a list often share their undeclared keys and parts of their values. Where a sequence's last
tokens have come before in its own output, the token that followed them then is likely again. None of this is
learned, so one sequence's text never shows in another's drafts.
"""

from __future__ import annotations

from guiderail.fsm.native import Int32, Vec, kernel
from guiderail.fsm.native.tables import MISSING
from guiderail.limits import MOST_DRAFT_LOOKBACK
from guiderail.runtime.slots import Record, Table

_LONGEST_MATCH = 10


@kernel
def list_recent(table: Table, record: Record, recent: Vec[Int32]) -> None:
    recent.resize(min(record.length, MOST_DRAFT_LOOKBACK))
    step = record.last_step
    for i in range(len(recent) - 1, -1, -1):
        recent[i], step = table.steps[step].token, table.steps[step].previous


@kernel
def likeliest_repeat(recent: Vec[Int32]) -> tuple[int, float]:
    """What followed the latest of the longest matches of the last tokens, or MISSING; and its chance.

    The odds grow with the length of the match and with the matches that agree. Where some disagree, this is
    a place at which the text varies.
    """
    token, longest, agreeing, others, count = MISSING, 1, 0, 0, len(recent)
    for end in range(count - 1, 0, -1):
        if recent[end - 1] != recent[count - 1]:
            continue
        length = 1
        while length < min(end, _LONGEST_MATCH) and recent[end - 1 - length] == recent[count - 1 - length]:
            length += 1
        if length > longest or token == MISSING:
            token, longest, agreeing, others = recent[end], length, 1, 0
        elif length == longest:
            agreeing, others = agreeing + (recent[end] == token), others + (recent[end] != token)
    if others > 0:
        return token, (agreeing - 0.6) / (agreeing + others + 0.5)
    odds = max(0.5, longest * longest / 10) * agreeing * agreeing
    return token, odds / (1 + odds)
