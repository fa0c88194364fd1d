"""The texts that a terminal, or a run of ignored ones, may take at a boundary."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import cache, reduce
from typing import NamedTuple

from guiderail.compile.grammar.lexing.budget import Budget
from guiderail.compile.grammar.lexing.endings import divided, first_bytes, sample
from guiderail.compile.grammar.lexing.graph import Symbols, members
from guiderail.compile.grammar.readings import FREE, Language, Lookahead, Reading, starting_with, without
from guiderail.compile.grammar.rules import Expression, Lexing, Place, Terminal
from guiderail.compile.memo import per_lexicon
from guiderail.compile.regex import char_term
from guiderail.compile.regex.charsets import partition
from guiderail.fsm.lexicon import EMPTY, NOTHING, Lexicon, Term
from guiderail.limits import MOST_TERMINAL_STATES

TOO_MANY_STATES = f"over {MOST_TERMINAL_STATES:,} states"

_CLOSING = (b">", b")", b"]", b"}")
_AT_START = -1
_STEPS_PER_HEAD = 10  # of one state in `divided`, which is followed by every byte


class Boundary(NamedTuple):
    """All that the text so far asks of the rest."""

    lookahead: Lookahead = FREE
    previous: int = _AT_START  # a character like the last one, if any lookbehind sees that


class Taken(NamedTuple):
    """A terminal's texts at one boundary."""

    whole: Term
    parts: tuple[tuple[Term, Boundary], ...]  # the same texts, by the boundary that they leave
    is_greedy: bool = False  # whether each boundary bans all that would make a longer text


class Gap(NamedTuple):
    """Runs of ignored terminals, as an automaton. Each state but the first is a boundary."""

    edges: tuple[tuple[tuple[Term, int], ...], ...]
    boundaries: tuple[Boundary, ...]


class Lexer:
    """Symbols are known by their numbers. The ignored terminals come after those of the rules."""

    def __init__(
        self, symbols: Sequence[Expression], lexing: Lexing, lexicon: Lexicon, budget: Budget
    ) -> None:
        self._lexing, self._lexicon, self._budget = lexing, lexicon, budget
        numbered = enumerate([*symbols, *lexing.ignored])
        self._terminals = {number: symbol for number, symbol in numbered if isinstance(symbol, Terminal)}
        self._ignored = range(len(symbols), len(symbols) + len(lexing.ignored))
        self._starts = {
            number: first_bytes(lexicon, it.lexeme.term) for number, it in self._terminals.items()
        }
        looked_at = [chars for terminal in self._terminals.values() for chars, _ in terminal.after]
        self._last_characters = [chars for _, chars in partition(looked_at)] if looked_at else []
        blanks = (_blanks_of(lexicon, terminal.lexeme.term) for terminal in lexing.ignored)
        self.separators = tuple(text for texts in blanks for text in texts)
        self.after_opaque = Boundary(previous=self._last_characters[0][0][0] if looked_at else _AT_START)
        self.doubtful: set[Place] = set()  # of the patterns that may end before a lexer would end them
        self._rivals_of, self._taken, self.gap = cache(self._all_rivals), cache(self._take), cache(self._gap)
        self._divided, self._longer = cache(self._divide), cache(self._find_longer)
        self._strings = {  # in lower case, since they may match in any
            number: lexicon.shortest(it.lexeme.term).decode().casefold()
            for number, it in self._terminals.items()
            if it.is_keyword and it.lexeme.term != NOTHING
        }
        self._not_words = {number for number in self._terminals if not self._is_word(number)}
        self._words = sorted((self._strings[it], it) for it in self._strings.keys() - self._not_words)
        self._banned_bytes = cache(lambda ahead: first_bytes(lexicon, lexicon.union(*ahead)))

    def take(self, number: int, boundary: Boundary, expected: Symbols) -> Taken:
        """The non-empty texts of a terminal, where the lexer looks for the `expected` ones."""
        self._budget.spend(3)
        lookahead = (
            boundary.lookahead if self._banned_bytes(boundary.lookahead) & self._starts[number] else FREE
        )
        previous = boundary.previous if self._terminals[number].after else _AT_START
        rivals, ignored_rivals = self._rivals_of(number)
        return self._taken(number, lookahead, previous, rivals & expected | ignored_rivals)

    def may_stop(self, boundary: Boundary) -> bool:
        """Whether the text may end here, or go on with something that is not a terminal."""
        return not self._lexicon.is_nullable(boundary.lookahead.no_end)

    def _all_rivals(self, number: int) -> tuple[Symbols, Symbols]:
        """The terminals that can bear on this one: those of the rules, and the ignored ones."""
        rivals, terminal = 0, self._terminals[number]
        if self._lexing.is_greedy and number not in self._ignored:
            # A word bears only on terminals with loops and on its prefixes, so not all pairs are compared.
            others = self._terminals if terminal.lexeme.has_loop else self._not_words | self._longer(number)
            self._budget.spend(len(others) // 2)
            for other in others:
                if self._starts[other] & self._starts[number] and other != number:
                    is_lazy = self._terminals[other].is_lazy
                    if is_lazy or self._outranks(other, number) or self._outruns(other, number):
                        rivals |= 1 << other
        return rivals, rivals >> self._ignored.start << self._ignored.start

    def _is_word(self, number: int) -> bool:
        """Whether it is a string of letters and digits that the rules name, such as "if"."""
        return number not in self._ignored and self._strings.get(number, "").encode().isalnum()

    def _find_longer(self, number: int) -> set[int]:
        """If the terminal is a word, the words that begin with it, as "ASC" does with "AS"."""
        if number in self._not_words:
            return set()
        word = self._strings[number]
        start, end = (bisect_left(self._words, (word + after,)) for after in ("0", "~"))
        return {other for _, other in self._words[start:end]}

    def _outranks(self, other: int, number: int) -> bool:
        """Whether a text that both terminals match is the other's, as a keyword is no name."""
        rival, terminal = self._terminals[other], self._terminals[number]
        if not (self._lexing.reserves_keywords and terminal.lexeme.has_loop) or other in self._ignored:
            return False
        return rival.priority > terminal.priority or (
            rival.is_keyword and rival.priority == terminal.priority
        )

    def _outruns(self, other: int, number: int) -> bool:
        """Whether a terminal may not go on into a text of the other, as "if" into a name or "+" into "++".

        Closing brackets may touch, as in `A<B<C>>`, even where ">>" is a terminal.
        """
        rival, terminal = self._terminals[other], self._terminals[number]
        if not self.separators or terminal.is_lazy or rival.is_lazy:
            return False
        if other not in self._not_words:
            return other in self._longer(number)
        if not self._strings.get(other, "").startswith(self._strings.get(number, "")) and rival.is_keyword:
            return False
        if (text := terminal.text) is None:
            return rival.text is None or not self._lexicon.matches(terminal.lexeme.term, rival.text)
        if rival.text is None:
            return self._lexicon.derive(rival.lexeme.term, text) > EMPTY
        is_longer = rival.text.startswith(text) and rival.text != text
        return is_longer and not (text in _CLOSING and rival.text.startswith(2 * text))

    def _take(self, number: int, earlier: Lookahead, previous: int, expected: Symbols) -> Taken:
        lexicon, terminal = self._lexicon, self._terminals[number]
        self._budget.spend(100 + 3 * expected.bit_count())
        language = _language_after(terminal, previous)
        rivals = {other: self._terminals[other] for other in members(expected)}
        lazy = self._union(rival for rival in rivals.values() if rival.is_lazy and rival.is_greedy)
        # A lazy rival wins as soon as it matches; only another lazy terminal may end at the same point.
        beaten = lexicon.concat(lazy, lexicon.byte_set(lexicon.alphabet)) if terminal.is_lazy else lazy
        if without(lexicon, language.term, starting_with(lexicon, beaten)) == NOTHING:
            # The rival would leave this terminal no text. That happens where the two are expected after
            # different uses of one rule, which share a context here but never compete in a parse.
            lazy = beaten = NOTHING
        lost = starting_with(lexicon, lexicon.union(earlier.banned, beaten))
        if lexicon.is_nullable(language.term):
            lost = lexicon.union(lost, EMPTY)
        if (whole := without(lexicon, language.term, lost)) == NOTHING:
            return Taken(NOTHING, ())
        reserved = self._union(rival for other, rival in rivals.items() if self._outranks(other, number))
        if (unreserved := without(lexicon, whole, reserved)) != NOTHING:
            whole, lost = unreserved, lexicon.union(lost, reserved)

        longer = self._fewest([other for other in rivals if self._outruns(other, number)])
        readings, is_greedy = self._readings(
            terminal, language, earlier, NOTHING if terminal.is_lazy else lazy, longer
        )
        if 0 < len(kept := [it for it in readings if not self._misreads_escape(it)]) < len(readings):
            readings, whole = kept, without(lexicon, lexicon.union(*(it.term for it in kept)), lost)
        parts = []
        for term, lookahead in readings:
            parts += self._by_last_character(
                whole if len(readings) == 1 else without(lexicon, term, lost), lookahead
            )
        return Taken(whole, tuple(parts), is_greedy)

    def _fewest(self, rivals: list[int]) -> tuple[Term, ...]:
        """Their terms, less the words that the others match too. Those would only make more boundaries."""
        terms = {other: self._terminals[other].lexeme.term for other in rivals}
        names = self._lexicon.union(NOTHING, *(terms[other] for other in self._not_words.intersection(terms)))
        return tuple(
            term
            for other, term in terms.items()
            if other in self._not_words or without(self._lexicon, term, names) != NOTHING
        )

    def _union(self, terminals: Iterable[Terminal]) -> Term:
        return self._lexicon.union(NOTHING, *(terminal.lexeme.term for terminal in terminals))

    def _misreads_escape(self, reading: Reading) -> bool:
        r"""Whether these are like `"a\"` under `/"(\\"|[^"])*"/`, which ends only if no quote ever follows.

        The grammar's author meant the backslash as an escape. Keeping such texts would take a copy of every
        later rule, to remember that no quote may come. They are known by a ban that outlasts some words.
        """
        is_endless = self._lexicon.derive(reading.lookahead.banned, b" a a") != NOTHING
        return is_endless and b"\\" in sample(self._lexicon, reading.term)

    def _readings(
        self, terminal: Terminal, language: Language, earlier: Lookahead, lazy: Term, rivals: tuple[Term, ...]
    ) -> tuple[list[Reading], bool]:
        """The classes of a terminal's texts, and whether each bans all that would make a longer text.

        If it has too many states, as `\\w{1,30}` has, all its texts share one lookahead, which holds those of
        its outline. If that fails too, as for a long text's substrings, it may end wherever it has matched.
        """
        lexicon, readings = self._lexicon, []
        is_greedy = self._lexing.is_greedy and terminal.is_greedy

        def classes(term: Term, longer: Term) -> tuple[Reading, ...] | None:
            longer = lexicon.union(longer if is_greedy else NOTHING, lazy)
            return self._divided(term, earlier, longer, rivals)

        for term, own in language.readings:
            if (exact := classes(term, language.term)) is not None:
                readings += [Reading(part, lookahead.both(own, lexicon)) for part, lookahead in exact]
                continue
            outline = terminal.outline
            loose = classes(outline, outline) if outline else None
            if loose is None:
                # What the rivals ban after any text at all, and apart from that what the outline bans.
                if (loose := classes(lexicon.any_bytes(), NOTHING)) is None:
                    cause = f"the terminals that start like this one have {TOO_MANY_STATES}"
                    raise terminal.place.error(f"{cause}, too many to find where it ends")
                alone = self._divided(outline, FREE, outline, ()) if outline and is_greedy else None
                if alone is None and outline and is_greedy:
                    self.doubtful.add(terminal.place)
                loose, is_greedy = loose + (alone or ()), alone is not None
            readings.append(
                Reading(term, reduce(lambda so_far, it: so_far.both(it.lookahead, lexicon), loose, own))
            )
        return readings, is_greedy

    def _divide(
        self, term: Term, earlier: Lookahead, longer: Term, rivals: tuple[Term, ...]
    ) -> tuple[Reading, ...] | None:
        classes, heads = divided(self._lexicon, term, earlier, longer, rivals, self.separators)
        self._budget.spend(_STEPS_PER_HEAD * heads)
        return classes

    def _by_last_character(self, term: Term, lookahead: Lookahead) -> list[tuple[Term, Boundary]]:
        lexicon = self._lexicon
        parts = [] if self._last_characters else [(term, Boundary(lookahead))]
        for chars in self._last_characters:
            ending = lexicon.concat(lexicon.any_bytes(), char_term(chars, lexicon))
            parts.append((lexicon.intersect(term, ending), Boundary(lookahead, chars[0][0])))
        return [part for part in parts if part[0] != NOTHING]

    def _gap(self, first: Boundary) -> Gap:
        boundaries = [first]
        numbers: dict[Boundary, int] = {}
        edges: list[tuple[tuple[Term, int], ...]] = []
        for boundary in boundaries:
            row = []
            for number in self._ignored if not (edges and self._lexing.ignores_once) else ():
                for term, after in self.take(number, boundary, 0).parts:
                    target = numbers.setdefault(after, len(boundaries))
                    boundaries += [after] * (target == len(boundaries))
                    row.append((term, target))
            edges.append(tuple(row))
        return Gap(tuple(edges), tuple(boundaries[1:]))


def _blanks_of(lexicon: Lexicon, term: Term) -> list[bytes]:
    return [blank for blank in (b" ", b"\t", b"\n") if lexicon.matches(term, blank)]


@per_lexicon
def gap_term(lexicon: Lexicon, edges: tuple[tuple[tuple[Term, int], ...], ...], ends: frozenset[int]) -> Term:
    return lexicon.automaton(edges, ends)


def _language_after(terminal: Terminal, previous: int) -> Language:
    for chars, language in terminal.after:
        if any(low <= previous <= high for low, high in chars):
            return language
    return terminal.language
