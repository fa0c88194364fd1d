"""The names by which a vocabulary that 0.1.0 pickled refers to its encoder."""

from guiderail.fsm.vocabulary.tokenizers import (  # noqa: F401
    _encode_with_pipeline,
    _encode_with_sentencepiece,
    _ExactEncoder,
)
