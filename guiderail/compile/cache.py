"""What a compiler keeps from one constraint to the next, and how that stays bounded."""

from __future__ import annotations

import weakref
from collections import OrderedDict
from collections.abc import Hashable
from functools import lru_cache, partial

from guiderail.compile.compiled import Compiled
from guiderail.compile.json_schema.emit import direct
from guiderail.compile.lowering import build_automaton
from guiderail.compile.origin import Origin
from guiderail.compile.params import parser_of
from guiderail.compile.parsing import TypeParser
from guiderail.compile.processors.compiling import compile_hooks
from guiderail.compile.spec import Spec
from guiderail.errors import collecting_warnings
from guiderail.fsm.automaton import Automaton, load_kernels
from guiderail.fsm.lexicon import Lexicon
from guiderail.fsm.vocabulary import Vocabulary
from guiderail.limits import Limits
from guiderail.locks import fork_safe_lock

_lock = fork_safe_lock()  # guards the fields of every cache; never held while compiling


class Cache:
    """One lexicon, and the specs last compiled into it. Thread-safe.

    Tables only grow, so memory is bounded by starting afresh at `limits`. Sequences under way keep the old
    tables alive.
    """

    def __init__(self, vocabulary: Vocabulary, limits: Limits) -> None:
        load_kernels()
        direct.load_kernels()
        self._vocabulary, self._limits = vocabulary, limits
        self._compiled: OrderedDict[Hashable, Compiled] = OrderedDict()
        self.lexicon = Lexicon(vocabulary, limits)
        self._most_lexicon_bytes = self.lexicon.nbytes + limits.shared_bytes

    def compile(self, spec: Spec, origin: Origin | None = None) -> Compiled:
        """An `origin` must serve the spec. Its stored work is then used."""
        # Two types may have one schema, and a machine must parse its outputs as the type that it was given.
        parser = parser_of(spec.guided)
        key: Hashable = (spec, parser.key) if isinstance(parser, TypeParser) else spec
        if origin is not None:
            key = key, origin
        with _lock:
            if (compiled := self._compiled.get(key)) is not None and not self.lexicon.is_lost.value:
                self._compiled.move_to_end(key)
                return compiled
        self._bound_lexicon()
        automaton = (
            build_automaton(spec, self.lexicon) if origin is None else origin.build(spec, self.lexicon)
        )
        renew = partial(self._renew, spec, origin, automaton.nbytes + self._limits.machine_bytes)
        end_tokens = self._vocabulary.eos_token_ids + spec.stop_token_ids
        hooks = compile_hooks(spec.processors, automaton.lexicon, end_tokens)
        compiled = Compiled(spec, automaton, renew, hooks, origin=origin)
        if origin is not None:
            compiled.leave_cache = partial(self._compiled.pop, key, None)
        with _lock:
            self._compiled[key] = compiled
            if len(self._compiled) > self._limits.cached_machines:
                self._compiled.popitem(last=False)
        return compiled

    def adopt(self, compiled: Compiled) -> None:
        """Move a loaded machine into this lexicon, if this is the first compiler that it is given to.

        It may have been loaded before the compiler was made. Limits that its loader chose are kept, by
        leaving it where it is. States that are in use keep their automaton, as when one is renewed.

        The cache that it leaves must forget it, or a later load there would get this compiler's limits.
        """
        spec, origin, leave_cache = compiled.spec, compiled.origin, compiled.leave_cache
        if origin is None or leave_cache is None:
            return
        compiled.leave_cache = None
        may_move = compiled.limits in (self._limits, Limits()) and origin.serves(spec, self._limits)
        if may_move and compiled.automaton.lexicon is not self.lexicon:
            with _lock:
                leave_cache()
            self._bound_lexicon()
            with collecting_warnings():  # they were given when it was loaded
                automaton = origin.build(spec, self.lexicon)
            automaton.owner = compiled.identity
            compiled.renew = partial(self._renew, spec, origin, automaton.nbytes + self._limits.machine_bytes)
            compiled.automaton, compiled.limits = automaton, self._limits

    def _renew(self, spec: Spec, origin: Origin | None, most_bytes: int, automaton: Automaton) -> Automaton:
        self._bound_lexicon()
        is_full = automaton.nbytes > most_bytes or automaton.lexicon.nbytes > self._most_lexicon_bytes
        if not is_full and not automaton.is_spoilt():
            return automaton
        if origin is None or automaton.is_careful:
            return build_automaton(spec, self.lexicon, careful=automaton.is_careful)
        return origin.build(spec, self.lexicon)

    def _bound_lexicon(self) -> None:
        full = self.lexicon
        if full.nbytes <= self._most_lexicon_bytes and not full.is_lost.value:
            return
        fresh = Lexicon(self._vocabulary, self._limits, full)
        with _lock:
            if self.lexicon is full:
                self.lexicon = fresh
                self._compiled.clear()


# For machines that are unpickled, or loaded without a compiler. A cache takes far longer to make than a
# machine, so those for one vocabulary share one.
shared_cache = lru_cache(maxsize=4)(Cache)

_hosts: weakref.WeakKeyDictionary[object, Cache] = weakref.WeakKeyDictionary()


def host_cache(host: object, vocabulary: Vocabulary, limits: Limits) -> Cache:
    """A new cache for a compiler. For as long as that lives, machines may be loaded into it."""
    cache = Cache(vocabulary, limits)
    with _lock:
        _hosts[host] = cache
    return cache


def cache_for_loading(vocabulary: Vocabulary, limits: Limits) -> Cache:
    """That of the newest compiler with this very vocabulary and these limits, if there is one."""
    with _lock:
        caches = list(_hosts.values())
    for cache in reversed(caches):
        if cache.lexicon.vocabulary is vocabulary and cache.lexicon.limits == limits:
            return cache
    return shared_cache(vocabulary, limits)
