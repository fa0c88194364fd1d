"""Regular terms, and how far each token gets in them. All the machines of a compiler share these."""

from guiderail.fsm.lexicon.lexicon import EMPTY, NOTHING, Lexicon, Term

__all__ = ["EMPTY", "NOTHING", "Lexicon", "Term"]
