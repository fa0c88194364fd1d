"""From what a user asks for to a machine."""

from __future__ import annotations

from collections.abc import Iterable

from guiderail.compile.cache import host_cache
from guiderail.compile.machine import Machine, compiled_of, machine_of
from guiderail.compile.params import GuidedDecodingParams
from guiderail.compile.processors import Processor
from guiderail.compile.saving.fingerprint import check_same_tokens, fingerprint
from guiderail.compile.spec import Spec
from guiderail.errors import ConstraintError
from guiderail.fsm.vocabulary import Vocabulary
from guiderail.fsm.vocabulary.vocabulary import checked_ids
from guiderail.limits import Limits


class Compiler:
    """Compiles constraints for one vocabulary. Keep one for long: its machines share their masks.

    It is thread-safe, and its memory is bounded by `limits`.
    """

    def __init__(self, vocabulary: Vocabulary, *, limits: Limits | None = None) -> None:
        if not isinstance(vocabulary, Vocabulary):
            raise TypeError(f"Compiler takes a Vocabulary, not {type(vocabulary).__name__}")
        self.vocabulary, self.limits = vocabulary, limits or Limits()
        self._cache = host_cache(self, vocabulary, self.limits)

    def compile(
        self,
        guided_decoding: GuidedDecodingParams | Machine | None = None,
        processors: Iterable[Processor] = (),
        stop_token_ids: Iterable[int] = (),
    ) -> Machine:
        """The machine for a constraint and processors. `stop_token_ids` end a sequence as EOS does.

        A machine stands for its constraint, and its processors and stop ids come before those given here.
        """
        stops = tuple(stop_token_ids if stop_token_ids is not None else ())
        if isinstance(guided_decoding, Machine):
            return self._extend(guided_decoding, tuple(processors or ()), stops)
        if guided_decoding is not None and not isinstance(guided_decoding, GuidedDecodingParams):
            raise TypeError(
                "guided_decoding must be GuidedDecodingParams or a Machine, "
                f"not {type(guided_decoding).__name__}"
            )
        return machine_of(self._cache.compile(self._spec(guided_decoding, tuple(processors or ()), stops)))

    def __deepcopy__(self, memo: object) -> Compiler:
        """All that a compiler keeps is a cache, so a copy may share it."""
        return self

    def _spec(
        self, guided: GuidedDecodingParams | None, processors: tuple[Processor, ...], stops: tuple[int, ...]
    ) -> Spec:
        eos = self.vocabulary.eos_token_ids
        if stops:
            stops = checked_ids("stop_token_ids", eos + stops, self.vocabulary.size)[len(eos) :]
        for processor in processors:
            if not isinstance(processor, Processor):
                raise ConstraintError(
                    f"{processor!r} is not one of guiderail's processors, so it cannot be compiled; "
                    "your own callables go in SamplingParams.logits_processors"
                )
        return Spec(guided, processors, stops)

    def _extend(self, given: Machine, processors: tuple[Processor, ...], stops: tuple[int, ...]) -> Machine:
        theirs = compiled_of(given)
        if given.vocabulary is self.vocabulary and not processors and not stops:
            self._cache.adopt(theirs)
            return given
        is_equal = fingerprint(given.vocabulary) == fingerprint(self.vocabulary)
        if not is_equal:
            check_same_tokens(given.vocabulary, self.vocabulary)
        guided, own_processors, own_stops = theirs.spec
        spec, origin = self._spec(guided, own_processors + processors, own_stops + stops), theirs.origin
        is_served = is_equal and origin is not None and origin.serves(spec, self.limits)
        ours = self._cache.compile(spec, origin if is_served else None)
        ours.leave_cache = None  # it has its host, so no other may adopt it
        if theirs.tables and is_equal and spec == theirs.spec and ours.origin == origin:
            ours.tables = theirs.tables
        return machine_of(ours)
