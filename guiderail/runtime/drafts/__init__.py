"""Drafts: the tokens that a sequence is likely to take next, for the model to verify in one call.

Most of a structured text is keys, punctuation and layout. At each byte, the machine offers a few *ways* on
(ways.py), and perhaps a *gap* of whitespace before them (layout.py). learning.py counts the ones that
sequences take, as *habits* (habits.py). guessing.py follows the likeliest for as long as it stays likely, and
splitting.py turns that text into tokens. In free text, repeats.py looks at the sequence's own output instead.
"""

from guiderail.runtime.drafts.drafter import LEAST_CHANCE, Drafter
from guiderail.runtime.drafts.with_hooks import draft_with_hooks

__all__ = ["LEAST_CHANCE", "Drafter", "draft_with_hooks"]
