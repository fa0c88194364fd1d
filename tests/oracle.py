"""A slow, obvious matcher for small languages, and the same languages built for the real automaton.

A language is a nested tuple:

    ("text", b"ab")  ("set", b"ab")  ("cat", x, y)  ("alt", x, y)  ("repeat", x, least, most)
    ("lexeme", regular x, most bytes or None, excluded words)  ("rule", index)  ("lazy", x)

The oracle knows a language by its texts cut off after DEPTH bytes. That set is finite, can be computed
by plain iteration whatever the recursion, and decides all about texts shorter than DEPTH.
"""

import numpy as np

from guiderail.fsm.automaton.program import RETURN, Program

DEPTH = 7


def _joined(firsts, seconds):
    if not seconds:
        return set()
    cuts = {length: {second[:length] for second in seconds} for length in range(DEPTH + 1)}
    return {first + second for first in firsts for second in cuts[DEPTH - len(first)]}


def texts_of(language, rules=()):
    """`rules` are the texts known so far for each rule."""
    kind, *parts = language
    if kind == "text":
        return {parts[0][:DEPTH]}
    if kind == "set":
        return {bytes([byte]) for byte in parts[0]}
    if kind == "rule":
        return rules[parts[0]]
    texts = texts_of(parts[0], rules)
    if kind == "lazy":
        return texts
    if kind == "cat":
        return _joined(texts, texts_of(parts[1], rules))
    if kind == "alt":
        return texts | texts_of(parts[1], rules)
    if kind == "lexeme":
        return {
            text for text in texts if text not in parts[2] and (parts[1] is None or len(text) <= parts[1])
        }
    least, most = parts[1:]
    found, repeated = set(), {b""}
    for count in range((least + DEPTH if most is None else most) + 1):
        found |= repeated if count >= least else set()
        repeated = _joined(repeated, texts)
    return found


def grammar_texts(grammar):
    """The texts of the first of some rules, which may call each other."""
    known = [set() for _ in grammar]
    while (more := [texts_of(rule, known) for rule in grammar]) != known:
        known = more
    return known[0]


def expected_tokens(texts, written, vocabulary):
    starts = {text[:length] for text in texts for length in range(DEPTH + 1)}
    allowed = {id for id, token in enumerate(vocabulary.tokens) if token and written + token in starts}
    return allowed | set(vocabulary.eos_token_ids if written in texts else ())


def build_term(language, lexicon):
    kind, *parts = language
    if kind == "text":
        return lexicon.concat(*(lexicon.byte_set(1 << byte, unit=True) for byte in parts[0]))
    if kind == "set":
        return lexicon.byte_set(sum(1 << byte for byte in set(parts[0])), unit=True)
    if kind == "repeat":
        return lexicon.repeat(build_term(parts[0], lexicon), *parts[1:])
    combine = {"cat": lexicon.concat, "alt": lexicon.union, "and": lexicon.intersect, "not": lexicon.subtract}
    return combine[kind](*(build_term(part, lexicon) for part in parts))


def build_program(grammar, lexicon):
    """A program and its first node."""
    program = Program(lexicon)
    rules = [program.forward() for _ in grammar]

    def build(language, then):
        kind, *parts = language
        if kind == "text":
            return program.text(parts[0], then)
        if kind == "set":
            return program.lexeme(build_term(language, lexicon), then)
        if kind == "lexeme":
            return program.limited(
                build_term(parts[0], lexicon), then, most_units=parts[1], excluded=parts[2]
            )
        if kind == "cat":
            return build(parts[0], build(parts[1], then))
        if kind == "alt":
            return program.fork(build(parts[0], then), build(parts[1], then))
        if kind == "repeat":
            return program.repeat(build(parts[0], RETURN), parts[1], parts[2], then)
        if kind == "lazy":
            rule = build(parts[0], RETURN)
            return program.lazy(lambda captured: program.call(rule, then), program.call(rule, then))
        return program.call(rules[parts[0]], then)

    for node, rule in zip(rules, grammar, strict=True):
        program.define(node, build(rule, RETURN))
    return program, rules[0]


def bits_set(words):
    return set(np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little")).tolist())


def allowed_tokens(machine, state):
    words = np.full((machine.vocabulary.size + 31) // 32, -1, np.int32)
    machine.fill_bitmask(state, words)
    return bits_set(words)


def state_after(machine, tokens):
    state = machine.start
    for token in tokens:
        state = machine.advance(state, token)
    return state
