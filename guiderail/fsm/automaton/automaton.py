"""A program loaded into an arena: states as integers, and the Python side of lazy nodes."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from guiderail.errors import VocabularyError
from guiderail.fsm.automaton import loading, queries, roles
from guiderail.fsm.automaton.arena import DEAD, PENDING, Arena
from guiderail.fsm.automaton.program import FAIL, NODE_WIDTH, Node, Program
from guiderail.fsm.lexicon import derivatives, products, shared, substitution, terms
from guiderail.fsm.lexicon.lexicon import Lexicon
from guiderail.fsm.native import Owner, entry, packed
from guiderail.fsm.native.tables import MISSING
from guiderail.limits import MOST_FORCED_BYTES
from guiderail.locks import fork_safe_lock

_expanding = fork_safe_lock()  # expansions are Python, so threads could not run them side by side anyway


def load_kernels() -> None:
    """Load or compile now all that a compilation or a step might need, so that none of them waits for it."""
    compiling = terms.repeat, terms.declare, terms.define, products.explore, derivatives.step_text
    for kernel in (
        *compiling,
        derivatives.character,
        derivatives.shortest_byte,
        derivatives.step_each_byte,
        shared.start_like,
        substitution.read_term,
        loading.load,
        loading.load_care,
        *(roles.set_role, roles.role_of, roles.set_unpadded),
        *queries.ENTRIES,
    ):
        entry(kernel)


class Automaton(Owner[Arena]):
    """Grows as it is used, and is freed as a whole. Safe to use from several threads.

    `start` is DEAD if the program allows no text. With `passes_special`, special tokens other than the
    end tokens are allowed anywhere and change nothing.

    With `care` it is *careful*: it has the same masks, but a budget never changes its protected values (see
    leeway.py). `care(program, node)` gives the fields of an `arena.Care` for each node from that one on.
    """

    __slots__ = (
        "_care",
        "_is_expanding",
        "_loaded",
        "_program",
        "end_tokens",
        "lexicon",
        "owner",
        "passes_special",
        "start",
    )

    def __init__(
        self,
        program: Program,
        first: Node,
        end_tokens: Sequence[int],
        *,
        passes_special: bool = False,
        care: Callable[[Program, Node], list[int]] | None = None,
    ) -> None:
        self.lexicon = lexicon = program.lexicon.held()
        super().__init__(Arena, lexicon.data)
        self.end_tokens, self.passes_special, self._care = end_tokens, passes_special, care
        self.owner: object = None  # for the caller, to tell its automata from others'
        options = lexicon.spells_every_byte, passes_special, lexicon.limits.step_work
        entry(queries.open_arena)(self.data, lexicon.data, packed(end_tokens), *options)
        self._loaded = (0, 0, 0)
        self._load(program)
        self._program = program if program.expanders else None
        self._is_expanding = False
        self.start = entry(queries.begin)(self.data, first)

    def __deepcopy__(self, memo: object) -> Automaton:
        """What it means never changes, so a copied state can keep it."""
        return self

    @property
    def is_careful(self) -> bool:
        return self._care is not None

    def is_spoilt(self) -> bool:
        """Whether memory ran out, or an expansion was interrupted. No sequence should then start in it."""
        if self._is_expanding:
            with _expanding:  # unless another thread is simply busy with one
                return self._is_expanding
        return self.lexicon.is_lost.value != 0

    def advance(self, state: int, token: int) -> int:
        """The state after a token of the vocabulary; DEAD also if the step FAILED."""
        return max(self.resolve(entry(queries.advance), state, token, 0), DEAD)

    def postpone_check(self) -> None:
        """Let some more states be made before the kernel next says that the automaton has grown."""
        entry(queries.postpone_check)(self.data)

    def is_accepting(self, state: int) -> bool:
        return entry(queries.is_accepting)(self.data, state)

    def tokens_to_finish(self, state: int) -> int:
        """The length of the planned ending, EOS aside."""
        return entry(queries.tokens_to_finish)(self.data, state)

    def resolve(self, query: Callable[..., int], *arguments: object) -> int:
        """Call a kernel on the arena, and again after each pause or expansion that it asks for."""
        while (result := query(self.data, *arguments)) == PENDING:
            if self._program is not None:
                with _expanding:
                    self._expand(self._program)
        return result

    def forced_tokens(self, state: int) -> list[int]:
        """The tokens of the text that must come next, except last ones that could merge with what follows."""
        named = entry(queries.forced_id)(self.data, state)
        if named != MISSING:
            return [named]
        buffer, safe = np.empty(MOST_FORCED_BYTES, np.int32), 0

        def find_text(arena: Arena) -> int:
            nonlocal safe
            length, safe = entry(queries.forced_text)(arena, state, buffer)
            return length

        length = self.resolve(find_text)
        if safe == 0:
            return []
        forced, texts = [], self.lexicon.vocabulary.tokens
        for token in tokenize(self.lexicon, buffer[:length].astype(np.uint8).tobytes()):
            safe -= len(texts[token] or b"")
            if safe < 0 or token in self.end_tokens or (state := self.advance(state, token)) == DEAD:
                break
            forced.append(token)
        return forced

    def _expand(self, program: Program) -> None:
        """Expand the node last asked for, by whichever thread, unless that is done.

        An exception, such as Ctrl-C's, may leave the program and the front end half changed. So it is known
        by `_is_expanding` still being set, and the automaton is abandoned.
        """
        if self._is_expanding:
            entry(queries.abandon)(self.data)
            return
        buffer = np.empty(0, np.int32)
        while True:
            node, capture, length = entry(queries.wanted)(self.data, buffer)
            if length <= len(buffer):
                break
            buffer = np.empty(length, np.int32)
        if node != FAIL:
            self._is_expanding = True
            expansion = program.expanders[node](buffer[:length][::-1].astype(np.uint8).tobytes())
            self._load(program)
            entry(queries.supply)(self.data, node, capture, expansion)
            self._is_expanding = False

    def _load(self, program: Program) -> None:
        """Load what has been added to the program since the last call."""
        code, texts, lists = self._loaded
        new = program.code[code:].tobytes(), bytes(program.texts[texts:]), program.lists[lists:].tobytes()
        if self._care is not None:
            entry(loading.load_care)(self.data, packed(self._care(program, code // NODE_WIDTH)))
        entry(loading.load)(self.data, *new)
        self._loaded = (len(program.code), len(program.texts), len(program.lists))


def tokenize(lexicon: Lexicon, text: bytes) -> list[int]:
    """Tokens for as much of the text as has any: the tokenizer's own if it can say, else longest matches."""
    vocabulary = lexicon.vocabulary
    if vocabulary.encode is not None:
        with suppress(UnicodeDecodeError, VocabularyError):  # the decoder drops an unfinished last character
            return vocabulary.encode(codecs.getincrementaldecoder("utf-8")().decode(text))
    tokens = []
    while (token := entry(queries.longest_token)(lexicon.data, text)) != MISSING:
        tokens.append(token)
        text = text[len(vocabulary.tokens[token] or b"") :]
    return tokens
