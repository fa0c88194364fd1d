"""The fixed strings of tags and styles, in which a special token's name stands for that token too."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from os.path import commonprefix

from guiderail.compile.memo import per_lexicon
from guiderail.fsm.automaton.program import FAIL, RETURN, Node, Program
from guiderail.fsm.lexicon import Lexicon

# Harmony's parser reads token ids, so for a vocabulary with these it would miss a marker that is spelled out.
_READ_BY_ID = {
    "<|start|>",
    "<|channel|>",
    "<|constrain|>",
    "<|message|>",
    "<|end|>",
    "<|call|>",
    "<|return|>",
}


@per_lexicon
def _special_names(lexicon: Lexicon) -> re.Pattern[str]:
    longest_first = sorted(filter(None, lexicon.vocabulary.special_tokens), key=len, reverse=True)
    return re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")


def split_at_special_tokens(lexicon: Lexicon, text: str) -> list[str]:
    """Plain text and special tokens' names in turn. It starts and ends with plain text."""
    return _special_names(lexicon).split(text)


class Markers:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._vocabulary = program.lexicon.vocabulary
        self._names = _special_names(program.lexicon)
        self._may_be_spelled = not self._vocabulary.special_tokens.keys() >= _READ_BY_ID

    def token(self, token: int, then: Node, may_end: bool) -> Node:
        """One token. An end-of-sequence token ends the output, so it can stand only where that may end."""
        if token in self._vocabulary.eos_token_ids:
            return RETURN if may_end else FAIL
        return self._program.token(token, then)

    def text(self, text: str, then: Node, may_end: bool = False) -> Node:
        """`may_end` says that the output may end right after the text."""
        return self.any_of([(text, then)], may_end)

    def any_of(self, branches: Iterable[tuple[str, Node]], may_end: bool = False) -> Node:
        """Any one text and its node, as a trie: a hundred tools then cost no more per step than one."""
        return self._trie([(self._names.split(text), then) for text, then in branches], may_end)

    def _trie(self, branches: list[tuple[list[str], Node]], may_end: bool) -> Node:
        program = self._program
        nodes = []
        by_character = defaultdict(list)
        by_name = defaultdict(list)
        for parts, then in branches:
            if parts[0]:
                by_character[parts[0][0]].append((parts, then))
            elif len(parts) > 1:
                by_name[parts[1]].append((parts[2:], then))
            else:
                nodes.append(then)
        for group in by_character.values():
            shared = commonprefix([parts[0] for parts, _ in group])  # noqa: RUF071 (these are no paths)
            rests = [([parts[0][len(shared) :], *parts[1:]], then) for parts, then in group]
            nodes.append(program.text(shared.encode(), self._trie(rests, may_end)))
        for name, rests in by_name.items():
            after = self._trie(rests, may_end)
            is_last = any(parts == [""] for parts, _ in rests)
            nodes.append(self.token(self._vocabulary.special_tokens[name], after, may_end and is_last))
            if self._may_be_spelled:
                nodes.append(program.text(name.encode(), after))
        return program.any_of(nodes)
