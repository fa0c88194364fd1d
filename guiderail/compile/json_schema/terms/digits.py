"""Terms for unsigned decimal numerals within a range.

Digit strings of one length sort as their values do. So a numeral is in range if it follows one bound for
some digits and then steps inside it, after which any digits may come. The integers from 17 to 342 are

    1[7-9] | [2-9][0-9] | [12][0-9][0-9] | 3[0-3][0-9] | 34[0-2]

The term grows with the number of digits, and not with the width of the range.

A numeral with at most `places` decimals is handled as the integer `value * 10**places`, so a range is
two integers, both included, and nothing is ever rounded. With two places, 0.5 to 2.25 is 50 to 225. That is
cut at the point into three pieces: 0 with decimals from 50 to 99, 1 with any, and 2 with 00 to 25. Decimals
compare as if filled up with zeros, which is how `0.5` counts as 50.
"""

from __future__ import annotations

from guiderail.compile.memo import per_lexicon
from guiderail.fsm.lexicon import EMPTY, NOTHING, Lexicon, Term


class Digits:
    def __init__(self, lexicon: Lexicon) -> None:
        self.lexicon = lexicon
        # _spans[a][b] is one digit from a to b.
        self._spans = [[self._span(low, high) for high in range(10)] for low in range(10)]
        self.any = self._spans[0][9]
        self.zero = self._spans[0][0]
        self.nonzero = self._spans[1][9]
        self.point = lexicon.literal(b".")
        self.minus = lexicon.literal(b"-")
        self._plus = lexicon.union(EMPTY, lexicon.literal(b"+"))
        self._e = lexicon.byte_set(1 << ord("e") | 1 << ord("E"))
        # Ranges share most of their pieces.
        cache = lexicon.memo.cached
        self.integers, self.exponents = cache(self._integers), cache(self._exponents)
        self._fractions = cache(self._fraction)

    def _integers(self, first: int, last: int) -> Term:
        """The integers from `first` to `last`, without leading zeros."""
        if first > last:
            return NOTHING
        low, high = str(first), str(last)
        if len(low) == len(high):
            return self._between(low, high, len(low))
        lexicon, forms = self.lexicon, []
        shortest, longest = len(low), len(high)  # of the lengths at which every integer is in range
        if low.rstrip("0") != "1":
            forms.append(self._between(low, "9" * shortest, shortest))
            shortest += 1
        if high.strip("9"):
            forms.append(self._between("1".ljust(longest, "0"), high, longest))
            longest -= 1
        if shortest <= longest:
            forms.append(lexicon.concat(self.nonzero, lexicon.repeat(self.any, shortest - 1, longest - 1)))
        return lexicon.union(*forms)

    def decimals(self, low: int, high: int, places: int, padding: int = 0) -> Term:
        """The numerals from `low` to `high`, with up to `padding` more zeros after the last place."""
        if low > high:
            return NOTHING
        lexicon, last = self.lexicon, 10**places - 1
        (first_whole, first_part), (last_whole, last_part) = divmod(low, last + 1), divmod(high, last + 1)
        if first_whole == last_whole:
            pieces = [(first_whole, last_whole, first_part, last_part)]
        else:
            pieces = [(first_whole + (first_part > 0), last_whole - (last_part < last), 0, last)]
            if first_part > 0:
                pieces.append((first_whole, first_whole, first_part, last))
            if last_part < last:
                pieces.append((last_whole, last_whole, 0, last_part))
        forms = [
            lexicon.concat(self.integers(a, b), self._fractions(c, d, places, padding))
            for a, b, c, d in pieces
        ]
        return lexicon.union(*forms)

    def _exponents(self, low: int, high: int) -> Term:
        """`e` or `E`, and an exponent from `low` to `high` that may have a plus sign and a leading zero."""
        if low > high:
            return NOTHING
        lexicon = self.lexicon
        padding = lexicon.repeat(self.zero, 0, 1)
        upward = lexicon.concat(self._plus, padding, self.integers(max(low, 0), high))
        downward = lexicon.concat(self.minus, padding, self.integers(max(-high, 0), -low))
        return lexicon.concat(self._e, lexicon.union(upward, downward))

    def multiples(self, factor: int, places: int) -> Term:
        """Every numeral without an exponent, of any length, that is a multiple of `factor / 10**places`.

        This is long division: the state is the remainder by `factor` of the digits so far, and a digit `d`
        takes `r` to `(10 * r + d) % factor`. There is one row of remainders before the point, and one for
        each place after it. A state accepts if zeros in the places still to come would leave no remainder.
        For 0.25 (`factor` 25, `places` 2), `1.5` ends with remainder 15 and one place to come, and 25
        divides 150. `places` is negative for a multiple of ten.
        """
        lexicon, rows = self.lexicon, max(places, 0) + 1
        zeros = lexicon.repeat(self.zero, 1, None)
        point_zeros = lexicon.concat(self.point, zeros)
        end = rows * factor
        edges: list[list[tuple[Term, int]]] = [[] for _ in range(end + 1)]
        accepting = {end}
        for remainder in range(factor):
            digits_to: dict[int, int] = {}
            for digit in range(10):
                target = (10 * remainder + digit) % factor
                digits_to[target] = digits_to.get(target, 0) | 1 << ord("0") + digit
            for target, members in digits_to.items():
                label = lexicon.byte_set(members)
                edges[remainder].append((label, target))
                for row in range(rows - 1):
                    step = label if row else lexicon.concat(self.point, label)
                    edges[row * factor + remainder].append((step, (row + 1) * factor + target))
            for row in range(rows):
                if remainder * pow(10, rows - 1 - row, factor) % factor == 0:
                    accepting.add(row * factor + remainder)
        if places > 0:
            edges[end - factor].append((zeros, end))
            return lexicon.automaton(edges, accepting)
        scaled = lexicon.concat(
            lexicon.automaton(edges, accepting), lexicon.repeat(self.zero, -places, -places)
        )
        return lexicon.concat(lexicon.union(self.zero, scaled), lexicon.union(EMPTY, point_zeros))

    def _span(self, low: int, high: int) -> Term:
        return self.lexicon.byte_set((2 << high) - (1 << low) << ord("0")) if low <= high else NOTHING

    def _fraction(self, low: int, high: int, places: int, padding: int) -> Term:
        """What follows the whole part: a point and digits, or nothing at all if zero is in range."""
        lexicon = self.lexicon
        if places:
            run = self._between(str(low).zfill(places), str(high).zfill(places), 1)
            run = lexicon.concat(run, lexicon.repeat(self.zero, 0, padding))
        else:
            run = lexicon.repeat(self.zero, 1, padding) if padding else NOTHING
        return lexicon.union(lexicon.concat(self.point, run), NOTHING if low else EMPTY)

    def _between(self, low: str, high: str, least: int) -> Term:
        """Runs of at least `least` digits that lie from `low` to `high` once filled up with zeros.

        The bounds have one length, and agree up to `split`. From there a run follows `low` and stays above
        it, follows `high` and stays below it, or takes a digit between theirs and is then free. Terms are
        built from the last digit to the first, so the common prefix is put on at the end.
        """
        lexicon, spans, size = self.lexicon, self._spans, len(low)
        concat, union = lexicon.concat, lexicon.union
        # The trailing zeros of `low` and the trailing nines of `high` exclude nothing.
        low_end, high_end = len(low.rstrip("0")), len(high.rstrip("9"))

        def run(digit: Term, start: int) -> Term:
            return lexicon.repeat(digit, max(least - start, 0), size - start)

        def may_stop(index: int, term: Term) -> Term:
            return union(EMPTY, term) if index >= least else term

        split = next((index for index in range(size) if low[index] != high[index]), size)
        if split == size:
            split = low_end
            term = run(self.zero, split)
        elif split >= low_end and split >= high_end:
            term = run(self.any, split)
        else:
            first, last, forms = int(low[split]), int(high[split]), []
            if low_end > split + 1:
                above = run(self.any, low_end)
                for index in range(low_end - 1, split, -1):
                    digit = int(low[index])
                    greater = concat(spans[digit + 1][9], run(self.any, index + 1)) if digit < 9 else NOTHING
                    above = union(concat(spans[digit][digit], above), greater)
                forms.append(concat(spans[first][first], above))
                first += 1
            if high_end > split + 1:
                only_zeros = max(len(high.rstrip("0")), split + 1)
                stop, below = (only_zeros, self.zero) if only_zeros < size else (high_end, self.any)
                below = run(below, stop)
                for index in range(stop - 1, split, -1):
                    digit = int(high[index])
                    less = concat(spans[0][digit - 1], run(self.any, index + 1)) if digit else NOTHING
                    below = may_stop(index, union(concat(spans[digit][digit], below), less))
                forms.append(concat(spans[last][last], below))
                last -= 1
            if first <= last:
                forms.append(concat(spans[first][last], run(self.any, split + 1)))
            term = may_stop(split, union(*forms)) if split >= low_end else union(*forms)
        for index in range(split - 1, -1, -1):
            digit = int(low[index])
            term = concat(spans[digit][digit], term)
            if index >= low_end:
                term = may_stop(index, term)
        return term


digits_of = per_lexicon(Digits)
