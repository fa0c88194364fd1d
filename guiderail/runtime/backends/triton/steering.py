"""Triton code for a resident sequence's processors. `compile/processors/tabled.py` defines what it does."""

import triton
import triton.language as tl

from guiderail.runtime.backends.triton import layout as at
from guiderail.runtime.backends.triton.logits import add_to_logits, boost, load_float64, load_logits, pointer
from guiderail.runtime.backends.triton.walk import any_of, walk


@triton.jit
def _boost_labels(row, steering, record):
    labels, count = steering + tl.load(record + at.FIRST_WORDS.labels), tl.load(record + at.FIRST_WORDS.size)
    lanes = tl.arange(0, at.LABELS)
    likings = tl.full([at.LABELS], at.BANNED, tl.float64)
    for turn in range(tl.load(record + at.FIRST_WORDS.rounds)):
        words = tl.load(labels + (turn + 1) * count + lanes, lanes < count, -1)
        values = load_logits(row, words, words >= 0, tl.float64)
        likings = tl.where((values > likings) & (-values > at.BANNED), values, likings)
    is_liked = likings > at.BANNED
    likings = tl.where(is_liked, likings, 0.0)
    mean = tl.sum(likings, 0) / tl.maximum(tl.sum(is_liked.to(tl.int32), 0), 1).to(tl.float64)
    tl.debug_barrier()
    weights = load_float64(record + at.FIRST_WORDS.weight) * (likings - mean)
    add_to_logits(row, tl.load(labels + lanes, is_liked, 0), is_liked, weights)
    tl.debug_barrier()


@triton.jit
def add_boosts(row, memory, steering):
    length, matched = tl.load(memory + at.SLOT.length), tl.load(memory + at.SLOT.matched)
    first_words = tl.load(steering + at.STEERING.first_words)
    if (first_words != 0) & (length == 0):
        _boost_labels(row, steering, steering + first_words)
    first, end = tl.load(steering + at.STEERING.boosts), tl.load(steering + at.STEERING.boosts_end)
    for place in range(first, end, at.BOOST_WIDTH):
        record = steering + place
        when, unless = tl.load(record + at.BOOST.when), tl.load(record + at.BOOST.unless)
        if (matched & when == when) & (matched & unless == 0):
            weight, power = load_float64(record + at.BOOST.weight), load_float64(record + at.BOOST.power)
            if power != 0:
                growth = tl.exp(power * tl.log(tl.maximum(length, 1).to(tl.float64) / 10))
                weight *= tl.where(length > 0, growth, 0.0)
            watcher = tl.load(record + at.BOOST.keyed_by)
            key = tl.load(memory + tl.where(watcher < 0, at.SLOT.token, at.WATCHER_STATES + watcher))
            boost(row, steering, record, weight, key)


@triton.jit
def armed_guards(memory, steering):
    """The watchers, as bits, of the guards whose phrase has not come."""
    return tl.load(steering + at.STEERING.guard_watchers) & (tl.load(memory + at.SLOT.matched) ^ -1)


@triton.jit
def guard_at(steering, number):
    return steering + tl.load(steering + at.STEERING.guards) + number * at.GUARD_WIDTH


@triton.jit
def choose_guard(position, steering, budget):
    """The first armed guard whose whole phrase the machine and the budget allow now, or -1.

    Lane i walks the phrase's first i + 1 tokens as one text, and has i tokens less to finish in.
    """
    armed, found = armed_guards(position[1], steering), -1
    for number in range(tl.load(steering + at.STEERING.guard_count)):
        record = guard_at(steering, number)
        bounds, count = steering + tl.load(record + at.GUARD.bounds), tl.load(record + at.GUARD.size)
        fits, start = (found < 0) & (armed & tl.load(record + at.GUARD.watcher) != 0), 0
        while fits & (start < count):
            lanes = start + tl.arange(0, at.LANES)
            chosen = lanes < count
            firsts = tl.load(bounds) + tl.zeros_like(lanes)
            texts = steering.to(tl.pointer_type(tl.uint8)), firsts, tl.load(bounds + lanes + 1, chosen, 0)
            alive, cost, _, _, _, _ = walk(position, texts, chosen, False)
            fits = any_of(chosen & ((alive == 0) | (cost > budget - lanes))) == 0
            start += at.LANES
        found = tl.where(fits, number, found)
    return found


@triton.jit
def _step_watchers(memory, steering, spelling, token):
    """One watcher to a lane."""
    lanes, text = tl.arange(0, at.WATCHERS), spelling.to(tl.pointer_type(tl.uint8))
    addresses = tl.load(steering.to(tl.pointer_type(tl.int64)) + lanes)
    watchers, is_used = pointer(addresses, tl.int32), addresses != 0
    width = tl.load(watchers + at.WATCHER.width, is_used, 0)
    first_match = tl.load(watchers + at.WATCHER.first_match, is_used, 1)
    states = tl.load(memory + at.WATCHER_STATES + lanes)
    for place in range(tl.load(spelling + token), tl.load(spelling + token + 1)):
        column = tl.load(watchers + at.COLUMNS + tl.load(text + place).to(tl.int32), is_used, 0)
        states = tl.load(watchers + at.COLUMNS + 256 + states * width + column, is_used, 0)
    states = tl.where(tl.load(watchers + at.WATCHER.token, is_used, -1) == token, first_match, states)
    tl.debug_barrier()
    tl.store(memory + at.WATCHER_STATES + lanes, states)
    tl.store(memory + at.SLOT.matched, tl.sum((states >= first_match).to(tl.int32) << lanes, 0))


@triton.jit
def commit_token(memory, steering, spelling, token):
    """Log a token with the decision of the last `apply`, and take it through the phrase and the watchers."""
    length, decision = tl.load(memory + at.SLOT.length), tl.load(memory + at.SLOT.decision)
    phrase, phrase_end = tl.load(memory + at.SLOT.phrase), tl.load(memory + at.SLOT.phrase_end)
    if decision >= at.FIRED:
        record = guard_at(steering, decision // at.FIRED - 1)
        phrase = tl.load(record + at.GUARD.tokens)
        phrase_end = phrase + tl.load(record + at.GUARD.size)
    follows_phrase = tl.load(steering + phrase, phrase < phrase_end, -1) == token
    log = memory + at.STACK + tl.load(memory + at.SLOT.most_depth)
    tl.debug_barrier()
    tl.store(log + length % tl.load(memory + at.SLOT.log_size), token | decision << at.DECISION_SHIFT)
    tl.store(memory + at.SLOT.length, length + 1)
    tl.store(memory + at.SLOT.token, token)
    tl.store(memory + at.SLOT.decision, 0)
    tl.store(memory + at.SLOT.phrase, tl.where(follows_phrase, phrase + 1, phrase_end))
    tl.store(memory + at.SLOT.phrase_end, phrase_end)
    if tl.load(steering + at.STEERING.has_watchers) != 0:
        _step_watchers(memory, steering, spelling, token)
    tl.debug_barrier()
