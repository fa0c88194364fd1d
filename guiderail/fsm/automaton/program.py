"""The builder through which every front end describes its language.

A program is a graph of nodes, written back to front: each method takes the node that follows and
returns the node that comes before it. A *rule* is any node whose paths end in `RETURN`. Any
context-free language can be written, left recursion and ambiguity included, and branches that can
never finish need no care: they are trimmed when the program is loaded.

    p = Program(lexicon)
    item = p.forward()                                  # item = "x" | "(" item ")"
    p.define(item, p.fork(p.text(b"x", RETURN), p.text(b"(", p.call(item, p.text(b")", RETURN)))))

What recurs between constraints (a string, a number, punctuation with its whitespace) belongs in a
`lexeme`, whose masks are computed once for all machines. What one constraint alone has (a key, an
enum value) belongs in a `text`.
"""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from guiderail.fsm.lexicon.lexicon import Lexicon, Term
from guiderail.fsm.lexicon.terms import NOTHING, UNBOUNDED

Node = int

FAIL: Node = 0
RETURN: Node = 1

# A node is five integers: an operation, the node that follows, and up to three operands. They are listed
# here in order, and `arena.Instruction` has a field for each.
OP_FAIL = 0
OP_RETURN = 1
OP_FORK = 2  # the other branch
OP_TEXT = 3  # where its bytes start in `Program.texts`
OP_LEXEME = 4  # term, most units, its excluded words
OP_CAPTURE = 5  # the same
OP_TOKEN_LIMITED = 6  # term, most tokens
OP_TOKEN = 7  # the first and the last of a range of token ids
OP_CALL = 8  # rule
OP_REPEAT = 9  # rule, most, least
OP_LAZY = 10  # its cost beyond that of its outline; the outline takes the place of the node that follows
OP_MEMBERS = 11  # where its OP_MEMBER nodes are listed in `Program.lists`; an OP_AGAIN follows
OP_MEMBER = 12  # its OP_MEMBERS, its number or REPEATABLE, whether it is required; its rule follows
OP_ITEMS = 13  # where its OP_CAPTURE nodes are listed, most, least; an OP_AGAIN follows
OP_ITEM = 14  # a tag or 0, whether the capture before it is a string's body; the rule of its tail follows
OP_AGAIN = 15  # its OP_MEMBERS or OP_ITEMS; the rule of the separator follows
OP_TERMINAL = 16  # term, whether it is shunned, whether it is greedy
LEXEMES = OP_LEXEME, OP_CAPTURE, OP_TOKEN_LIMITED, OP_TERMINAL  # the nodes whose first operand is a term
NODE_WIDTH = 5

END_OF_TEXT = 0xFF  # never part of UTF-8
NO_WORDS = 0
REPEATABLE = -1

# Words in `Program.lists` are a length and then: earlier words that also count, or NO_WORDS; whether the
# words are JSON text; and the place of each in `Program.texts`.
Words = int
WORDS_HEADER = 3

_FIRST_NODES = array("i", (OP_FAIL, FAIL, 0, 0, 0, OP_RETURN, FAIL, 0, 0, 0))
_FIRST_LIST = array("i", (0,))  # so that no other is at NO_WORDS


class ItemKind(NamedTuple):
    """Some of the items of `Program.unique_items`. Each is a *signature*, which is compared, and a *tail*."""

    signature: Term  # JSON text, with one spelling for each value but for its whitespace and escapes
    tail: Node = RETURN  # a rule, which has no empty text unless it is RETURN
    most_units: int | None = None  # of the signature
    is_string_body: bool = False  # whether the signature lies inside a string, whose closing quote follows it
    tag: int = 0  # a byte that stands for an EMPTY signature, so that one such item can be written


class Program:
    """Nodes as a flat array of 32-bit integers, which the automaton reads in one call."""

    __slots__ = ("code", "expanders", "lexicon", "lists", "roles", "texts")

    def __init__(self, lexicon: Lexicon) -> None:
        self.lexicon = lexicon
        self.code = _FIRST_NODES[:]
        self.texts = bytearray()
        self.lists = _FIRST_LIST[:]  # of nodes or of words, each after its length
        self.expanders: dict[Node, Callable[[bytes], Node]] = {}
        self.roles: dict[Node, int] = {}  # of texts and tokens, for careful finishing (see roles.py)

    def text(self, data: bytes, then: Node) -> Node:
        """Exactly these bytes, which are UTF-8."""
        if not data:
            return then
        code, texts = self.code, self.texts
        code.fromlist([OP_TEXT, then, len(texts), 0, 0])
        texts += data
        texts.append(END_OF_TEXT)
        return len(code) // NODE_WIDTH - 1

    def lexeme(self, term: Term, then: Node) -> Node:
        """Any text of a regular term."""
        code = self.code
        code.fromlist([OP_LEXEME, then, term, UNBOUNDED, NO_WORDS])
        return len(code) // NODE_WIDTH - 1

    def limited(
        self,
        term: Term,
        then: Node,
        *,
        most_units: int | None = None,
        excluded: Iterable[bytes] | Words = NO_WORDS,
        capture: bool = False,
    ) -> Node:
        """A lexeme with limits that its term need not know, so that its masks stay shared.

        `most_units` bounds the units that the text spells (see `Lexicon.byte_set`).

        `excluded` are UTF-8 words that the text may not be, whether it spells their characters plainly
        or with backslash escapes. Leave the quotes round a string out of both term and words. Or give the
        result of `words`.

        With `capture`, the text is handed to the next `lazy` node. Only forks, texts and lexemes may
        lie between the two. Put the lazy node as late as possible, since each token that runs from
        the capture past it needs an expansion of its own.
        """
        words = excluded if isinstance(excluded, int) else self.words(excluded)
        return self.add(OP_CAPTURE if capture else OP_LEXEME, then, term, _bound(most_units), words)

    def words(self, words: Iterable[bytes], earlier: Words = NO_WORDS, *, are_json: bool = False) -> Words:
        """Words for `limited` to exclude, along with `earlier` ones, which are not written again.

        With `are_json`, each is the text of a JSON value, and stands for that text with any whitespace.
        """
        texts, starts = self.texts, []
        for word in words:
            starts.append(len(texts))
            texts += word
            texts.append(END_OF_TEXT)
        if not starts:
            return earlier
        self.lists.fromlist([len(starts), earlier, are_json, *starts])
        return len(self.lists) - len(starts) - WORDS_HEADER

    def token_limited(self, term: Term, then: Node, most_tokens: int) -> Node:
        """A lexeme that, once `most_tokens` tokens have ended in it, may only finish its unit and end."""
        if most_tokens == 0:
            return self.limited(term, then, most_units=0)
        return self.add(OP_TOKEN_LIMITED, then, term, min(most_tokens, UNBOUNDED // 2))  # a thread doubles it

    def terminal(self, term: Term, then: Node, is_shunned: bool, is_greedy: bool) -> Node:
        """A lexeme that is never empty, with two hints that do not change the language.

        A planned ending avoids a *shunned* one if another way is at most a token longer. *Greedy* promises
        that what follows never starts with a byte that would make a longer text of the term.
        """
        return self.add(OP_TERMINAL, then, term, is_shunned, is_greedy)

    def token(self, token_id: int, then: Node) -> Node:
        """One token by its id, special or not."""
        return self.tokens(token_id, token_id, then)

    def tokens(self, first: int, last: int, then: Node) -> Node:
        """Any one token with an id from `first` to `last`, other than those that end the output."""
        return self.add(OP_TOKEN, then, first, last)

    def fork(self, first: Node, second: Node) -> Node:
        """Either branch."""
        if first == FAIL or second == FAIL:
            return first or second
        code = self.code
        code.fromlist([OP_FORK, first, second, 0, 0])
        return len(code) // NODE_WIDTH - 1

    def any_of(self, branches: Iterable[Node]) -> Node:
        """Any one branch; `FAIL` if there is none."""
        node = FAIL
        for branch in branches:
            node = self.fork(node, branch)
        return node

    def call(self, rule: Node, then: Node) -> Node:
        """A text of `rule`. The planned ending has a token boundary on each side, so inline if you can."""
        return rule if then == RETURN else self.add(OP_CALL, then, rule)

    def repeat(self, rule: Node, least: int, most: int | None, then: Node) -> Node:
        """Between `least` and `most` texts of `rule`, counted on the stack. For a plain loop, use a fork."""
        if most is not None and most < least:
            return FAIL
        return self.add(OP_REPEAT, then, rule, _bound(most), _bound(least))

    def members(
        self, required: Iterable[Node], optional: Iterable[Node], other: Node, separator: Node
    ) -> Node:
        """A rule for one or more members in any order, with a separator between them.

        All four arguments are rules without the empty text, or FAIL. A `required` member comes once, an
        `optional` one at most once, and the `other` any number of times.
        """
        again = self.add(OP_AGAIN, separator, FAIL)
        group = self.add(OP_MEMBERS, again, len(self.lists))
        code = self.code
        code[again * NODE_WIDTH + 2], number = group, 0
        for is_required, rules in ((1, required), (0, optional)):
            for rule in rules:
                code.fromlist([OP_MEMBER, rule, group, number, is_required])
                number += 1
        code.fromlist([OP_MEMBER, other, group, REPEATABLE, 0])
        self.lists.fromlist([number + 1, *range(group + 1, group + number + 2)])
        return group

    def unique_items(self, kinds: Sequence[ItemKind], least: int, most: int | None, separator: Node) -> Node:
        """A rule for one or more items with different signatures, and the rule `separator` between them.

        No two kinds may have a signature in common.
        """
        choices = []
        for kind in kinds:
            item = self.add(OP_ITEM, kind.tail, kind.tag, kind.is_string_body)
            closed = self.text(b'"', item) if kind.is_string_body else item
            choices.append(self.limited(kind.signature, closed, most_units=kind.most_units, capture=True))
        again = self.add(OP_AGAIN, separator, len(self.code) // NODE_WIDTH + 1)
        group = self.add(OP_ITEMS, again, len(self.lists), _bound(most), _bound(least))
        self.lists.fromlist([len(choices), *choices])
        return group

    def resumed(self, items: Node, taken: Sequence[bytes]) -> Node:
        """The rule `items`, from `unique_items`, as it goes on after these signatures and a separator.

        They count toward its bounds, and `most` must leave room for one more. A tag is given as its byte.

        This takes no time for the items that are still owed, since it shares their costs with `items`. Its
        own cost leaves them out, so it may only be called first thing in the expansion of a lazy node.
        """
        again, start = self.code[items * NODE_WIDTH + 1 : items * NODE_WIDTH + 3]
        # The first choice gives the words to start with, and `most` the count. The OP_AGAIN leads to `items`.
        words = self.limited(NOTHING, FAIL, excluded=self.words(taken, are_json=True))
        choices = self.lists[start + 1 : start + 1 + self.lists[start]]
        group = self.add(OP_ITEMS, again, len(self.lists), len(taken), 1)
        self.lists.fromlist([1 + len(choices), words, *choices])
        return group

    def forward(self) -> Node:
        """A node to be defined later, which is how loops and recursion are closed."""
        return self.add(OP_FORK, FAIL, FAIL)

    def define(self, forward: Node, target: Node) -> None:
        """Make `forward` stand for `target`, before the compilation or expansion that made it ends."""
        self.code[forward * NODE_WIDTH + 1] = target

    def lazy(self, expand: Callable[[bytes], Node], outline: Node, extra: int = 0) -> Node:
        """A node built when a sequence first needs it, for languages with too many states to write out.

        `expand` gets the captured text, if any, adds nodes to this program and returns the first. It
        runs inside a step, so it must not raise, and its language must not hold the empty text.

        `outline` is never matched. It stands in for the expansion when an ending is planned, so it must
        be able to finish exactly when the expansion can, and some path of the expansion must take no
        more tokens than the outline's planned ending plus `extra`.

        Two facts help to meet that. Costs add up exactly over calls, repeats and lazy nodes, so an
        outline that calls the same rules as the expansion, in any order, costs the same. And n bytes
        never take more than n tokens, so `extra` can count the bytes that the outline leaves out.
        """
        node = self.add(OP_LAZY, outline, _bound(extra))
        self.expanders[node] = expand
        return node

    def add(self, operation: int, then: Node, first: int, second: int = 0, third: int = 0) -> Node:
        """A node from its raw fields: the operands are those listed beside the operation."""
        self.code.fromlist([operation, then, first, second, third])
        return len(self.code) // NODE_WIDTH - 1


def _bound(count: int | None) -> int:
    return UNBOUNDED if count is None else min(count, UNBOUNDED)
