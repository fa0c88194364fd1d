"""What `Tables` mean, in plain Python: far quicker than interpreted kernels, so it can try many machines."""

import random

import numpy as np
import torch

from guiderail import Runtime
from guiderail.compile import tabulation
from guiderail.compile.machine import compiled_of
from guiderail.fsm.automaton.leeway import IS_BOUNDED, IS_PROTECTED
from guiderail.fsm.lexicon.terms import UNBOUNDED
from guiderail.fsm.tables.tables import KEEP_COUNTER, START, Action, Return, State, Transition
from tests.oracle import bits_set


def tables_of(machine, careful=False):
    return tabulation.tables_of(compiled_of(machine).finishing(careful))


def known_tables(machine):
    return compiled_of(machine).tables


class Walker:
    """A position is (state, units_left, stack)."""

    start = (START, UNBOUNDED, ())

    def __init__(self, tables, vocabulary):
        self.tables, self.texts = tables, vocabulary.tokens

    def state(self, number):
        return State(*self.tables.states[number].tolist())

    def total(self, stack):
        return sum(cell.cost for cell in stack)

    def walk(self, position, token):
        """The next position and the cost of its ending, or None."""
        (state, units_left, stack), tables, cost = position, self.tables, None
        for byte in self.texts[token] or b"":
            while not (index := int(tables.splits[self.state(state).split, byte])):
                if self.state(state).cost or not stack:
                    return None
                state, stack = stack[-1].state, stack[:-1]
            state, cost, action = Transition(*tables.edges[self.state(state).first_edge + index - 1].tolist())
            action = Action(*tables.actions[action].tolist())
            units_left = (
                units_left if action.units_left == KEEP_COUNTER else action.units_left
            ) - action.spends
            if units_left < action.needs:
                return None
            stack += (Return(*tables.returns[action.push].tolist()),) if action.push else ()
        return None if cost is None else ((state, units_left, stack), cost + self.total(stack))

    def tokens_of(self, part):
        if part < 0:
            return bits_set(self.tables.rows[~part])
        return set(self.tables.tokens[slice(*self.tables.list_starts[part : part + 2])].tolist())

    def mask(self, position, budget):
        """As the kernels make it: sets, then rechecks, and a walk of the rest only near a limit."""
        (number, units_left, stack), allowed, worst, traits, ceiling = position, set(), 0, 0, 0
        while True:
            state = self.state(number)
            allowed.update(*map(self.tokens_of, self.tables.parts[state.first_part : state.parts_end]))
            worst = max(worst, state.worst + self.total(stack))
            for token in self.tokens_of(state.rechecks):
                after = self.walk(position, token)
                (allowed.add if after else allowed.discard)(token)
                worst = max(worst, after[1] if after else 0)
            traits, ceiling = traits | state.traits, max(ceiling, state.ceiling + self.total(stack))
            if state.cost or not stack:
                break
            number, stack = stack[-1].state, stack[:-1]
        leeway = {IS_PROTECTED: UNBOUNDED, IS_PROTECTED | IS_BOUNDED: ceiling}.get(traits, -1)
        budget = max(budget, state.cost + self.total(stack) - 1, leeway)
        free_length = 0 if worst > budget else units_left - int(self.tables.actions[:, -1].max())
        for token in [token for token in allowed if len(self.texts[token]) > free_length]:
            if not (after := self.walk(position, token)) or after[1] > budget:
                allowed.remove(token)
        ends = set(self.tables.end_tokens.tolist())
        return allowed - ends | (set() if state.cost else ends)


def compare_with_the_cpu(machine, tables, max_tokens, seed, script=(), careful=False):
    """Follow `script`, then wander. At each step, yield the walker's mask, the CPU's, and the token."""
    vocabulary, choose = machine.vocabulary, random.Random(seed)
    walker, runtime = Walker(tables, vocabulary), Runtime(vocabulary)
    slot, position = runtime.add(machine, max_tokens=max_tokens, careful=careful), walker.start
    for length in range(max_tokens):
        logits = torch.zeros(1, vocabulary.size)
        runtime.apply(logits, [slot])
        expected = set(np.flatnonzero(logits.numpy() == 0).tolist())
        mask = walker.mask(position, max_tokens - length - 2)
        choices = sorted(mask - set(vocabulary.eos_token_ids))
        if not choices:
            yield mask, expected, vocabulary.eos_token_ids[0]
            return
        token = script[length] if length < len(script) and script[length] in mask else choose.choice(choices)
        yield mask, expected, token
        runtime.advance([slot], [token])
        position, _ = walker.walk(position, token)
