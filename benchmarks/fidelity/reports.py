"""Runs the model for each table, and prints it as Markdown."""

from collections import Counter

import xgrammar

from benchmarks.fidelity.records import QUESTIONS, chats_for
from benchmarks.fidelity.scoring import is_valid, judge, judge_under_limit
from guiderail import Compiler, GuidedDecodingParams, SamplingParams, Vocabulary
from guiderail.compile.machine import compiled_of

AMPLE = 128  # tokens; over twice what a record takes
SHARES = (0.95, 0.85, 0.7)  # of the tokens that an answer takes with no tight limit
MODES = {"True": True, '"careful"': "careful"}


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def greedy(max_tokens=AMPLE, **options):
    return SamplingParams(temperature=0, max_tokens=max_tokens, **options)


class XGrammarMask:
    """A logits processor for one output."""

    def __init__(self, compiled):
        self.matcher, self.taken = xgrammar.GrammarMatcher(compiled), []

    def __call__(self, token_ids, logits):
        assert list(token_ids[: len(self.taken)]) == self.taken, "the engine went back"
        for token in token_ids[len(self.taken) :]:
            assert self.matcher.accept_token(token)
        self.taken, bitmask = list(token_ids), xgrammar.allocate_token_bitmask(1, len(logits))
        self.matcher.fill_next_token_bitmask(bitmask)
        xgrammar.apply_token_bitmask_inplace(logits[None], bitmask)
        return logits


class Bench:
    def __init__(self, llm, cases):
        self.llm, self.cases, self.known = llm, cases, {}
        self.peer = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo.from_huggingface(llm.tokenizer))

    def run(self, chats, params):
        return [result.outputs[0] for result in self.llm.chat(chats, params, use_tqdm=False)]

    def params(self, engine, case, is_closed):
        """Closed objects are XGrammar's default, and open ones are the standard's."""
        if engine == "XGrammar":
            schema = case.type.model_json_schema()
            compiled = self.peer.compile_json_schema(schema, strict_mode=is_closed)
            return greedy(logits_processors=[XGrammarMask(compiled)])
        if engine == "guiderail":
            closed = GuidedDecodingParams.from_type(case.type)
            return greedy(guided_decoding=closed if is_closed else GuidedDecodingParams(json=case.type))
        return greedy()

    def answers(self, engine, with_example=True, is_closed=True):
        if (key := (engine, with_example, is_closed)) not in self.known:
            chats = [case.chat(with_example=with_example) for case in self.cases]
            self.known[key] = self.run(chats, [self.params(engine, case, is_closed) for case in self.cases])
        return self.known[key]

    def report_fields(self):
        count, fields = len(self.cases), sum(len(case.truth) for case in self.cases)
        columns = f"Whole JSON, of {count}", f"Fields right, of {fields}", "Junk keys", "Answers with junk"
        heading("Prompt", "Objects", "Engine", *columns)
        runs = [(True, True, "none")]
        for with_example, is_closed in ((True, True), (False, True), (False, False)):
            runs += [(with_example, is_closed, engine) for engine in ("guiderail", "XGrammar")]
        for with_example, is_closed, engine in runs:
            texts = [output.text for output in self.answers(engine, with_example, is_closed)]
            total = sum(map(judge, self.cases, texts), Counter())
            objects = "" if engine == "none" else "closed" if is_closed else "open"
            counts = (total[name] for name in ("whole", "right", "junk", "with_junk"))
            row("One example" if with_example else "Bare", objects, engine, *counts)

    def report_changes(self):
        """Return whether guiderail left alone every answer that was valid without it."""
        free = [output.text.strip() for output in self.answers("none")]
        valid = [index for index, case in enumerate(self.cases) if is_valid(case, free[index])]
        changed = {}
        print()
        for engine in ("guiderail", "XGrammar"):
            texts = [output.text for output in self.answers(engine)]
            changed[engine] = [index for index in valid if texts[index] != free[index]]
            print(f"Of {len(valid)} free answers that are valid, {engine} changed {len(changed[engine])}.")
            for index in changed[engine]:
                print(f"  {free[index]!r} became {texts[index]!r}")
        return not changed["guiderail"]

    def report_budgets(self):
        columns = (
            "Whole JSON",
            "Cut off",
            "Refused",
            "False values",
            "Changed texts",
            "Not in `steered_fields`",
        )
        heading("Budget", "`finish_within_max_tokens`", *columns)
        names = "whole", "cut_off", "refused", "false", "texts", "unflagged"
        for share in SHARES:
            budgets = [int(share * len(output.token_ids)) for output in self.answers("guiderail")]
            totals = {label: self.under_limits(budgets, mode) for label, mode in MODES.items()}
            # With no finishing, a greedy answer under a limit is the start of the one without it.
            totals["False"], totals["XGrammar"] = (
                self.cut("guiderail", budgets),
                self.cut("XGrammar", budgets),
            )
            for label, total in totals.items():
                row(f"{share:.0%}", label, *(total[name] for name in names))

    def under_limits(self, budgets, mode):
        compiler, requests = Compiler(Vocabulary.from_tokenizer(self.llm.tokenizer)), []
        for case, unlimited, budget in zip(self.cases, self.answers("guiderail"), budgets, strict=True):
            guided = GuidedDecodingParams.from_type(case.type)
            if mode == "careful" or budget >= compiled_of(compiler.compile(guided)).least_max_tokens:
                params = greedy(budget, guided_decoding=guided, finish_within_max_tokens=mode)
                requests.append((case, unlimited.text, params))
        chats = [case.chat(with_example=True) for case, _, _ in requests]
        outputs = self.run(chats, [params for _, _, params in requests]) if requests else []
        total = Counter(refused=len(budgets) - len(requests))
        for (case, unlimited, _), output in zip(requests, outputs, strict=True):
            total += judge_under_limit(case, unlimited, output.text, output.steered_fields)
        return total

    def cut(self, engine, budgets):
        total = Counter()
        for case, output, budget in zip(self.cases, self.answers(engine), budgets, strict=True):
            text = self.llm.tokenizer.decode(output.token_ids[:budget], skip_special_tokens=True)
            total += judge_under_limit(case, output.text, text, ())
        return total

    def report_choices(self):
        ways = "`choice`", "XGrammar", "`choose`"
        heading("Prompt", "Question", "Prompts", *ways)
        for prompt, with_examples in (("Bare", False), ("Examples", True)):
            totals = Counter()
            for question, subjects in QUESTIONS.items():
                options = list(subjects)
                chats, truths = zip(*chats_for(question, with_examples=with_examples), strict=True)
                compiled = self.peer.compile_regex("|".join(options))  # they hold only letters and spaces
                answers = (
                    self.run(chats, greedy(guided_decoding=GuidedDecodingParams(choice=options))),
                    self.run(chats, [greedy(logits_processors=[XGrammarMask(compiled)]) for _ in chats]),
                    self.llm.choose(chats, options, use_tqdm=False),
                )
                counts = {"prompts": len(chats)}
                for way, given in zip(ways, answers, strict=True):
                    counts[way] = sum(each.text == truth for each, truth in zip(given, truths, strict=True))
                row(prompt, question.format("…"), *counts.values())
                totals.update(counts)
            row(prompt, "All", *totals.values())
