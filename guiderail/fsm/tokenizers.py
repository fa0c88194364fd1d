"""The names under which the pickles of release 0.1.0 look for a vocabulary's encoder. No code imports it."""

from guiderail.fsm.vocabulary import encoders

_ExactEncoder = encoders.ExactEncoder
_encode_with_pipeline = encoders.encode_with_pipeline
_encode_with_sentencepiece = encoders.encode_with_sentencepiece
_no_tokens = encoders.no_tokens
