"""All that a machine is compiled from, but the vocabulary."""

from __future__ import annotations

from typing import NamedTuple

from guiderail.compile.params import GuidedDecodingParams
from guiderail.compile.processors import Processor


class Spec(NamedTuple):
    guided: GuidedDecodingParams | None = None
    processors: tuple[Processor, ...] = ()
    stop_token_ids: tuple[int, ...] = ()  # distinct, and none of them an EOS id
