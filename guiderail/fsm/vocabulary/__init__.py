"""A tokenizer's tokens as bytes, as a trie and as sets."""

from guiderail.fsm.vocabulary.vocabulary import Vocabulary

__all__ = ["Vocabulary"]
