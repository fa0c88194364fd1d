"""One small adapter per engine, on Llama 3's vocabulary, so that the same loop drives them all."""

import json
import re
from functools import partial

import numpy as np

from tests.vocabularies import LLAMA3_EOS, llama3_encoding, llama3_vocabulary


class Engine:
    """`compile` takes a field of GuidedDecodingParams and its value; only guiderail reads the options.

    `start` begins a sequence and returns two functions: fill `mask`, and advance by a token.
    """

    def __init__(self):
        self.tokens = llama3_vocabulary().tokens
        self.batch = np.zeros((1, (len(self.tokens) + 31) // 32), np.int32)
        self.mask = self.batch[0]

    def allows(self, token):
        return bool(self.mask[token >> 5] >> (token & 31) & 1)

    def may_end(self):
        return self.allows(LLAMA3_EOS)


def _as_regex(kind, spec):
    escape = partial(re.sub, r"([\\.+*?()|\[\]{}^$])", r"\\\1")
    return spec if kind == "regex" else "(" + "|".join(map(escape, spec)) + ")"


def _as_schema(kind, spec):
    return json.dumps({"type": "object"} if kind == "json_object" else spec)


class Guiderail(Engine):
    def __init__(self):
        import guiderail

        super().__init__()
        self.params, self.compiler = guiderail.GuidedDecodingParams, guiderail.Compiler(llama3_vocabulary())

    def compile(self, kind, spec, **options):
        return self.compiler.compile(self.params(**{kind: spec}, **options))

    def start(self, machine):
        state, mask = machine.start, self.mask

        def fill():
            machine.fill_bitmask(state, mask)

        def advance(token):
            nonlocal state
            state = machine.advance(state, token)

        return fill, advance


class LLGuidance(Engine):
    def __init__(self):
        import llguidance.tiktoken

        super().__init__()
        self.library = llguidance
        self.tokenizer = llguidance.tiktoken.lltokenizer_from_encoding(
            llama3_encoding(), eos_token=LLAMA3_EOS
        )

    def compile(self, kind, spec, **options):
        if kind == "grammar":
            grammar = self.library.grammar_from("gbnf" if "::=" in spec else "lark", spec)
        elif kind == "structural_tag":
            grammar = self._triggered_tags(json.loads(spec)["format"])
        elif kind in ("regex", "choice"):
            grammar = self.library.grammar_from("regex", _as_regex(kind, spec))
        else:
            grammar = f'{{"grammars": [{{"json_schema": {_as_schema(kind, spec)}}}]}}'
        matcher = self.library.LLMatcher(self.tokenizer, grammar, log_level=0)
        if matcher.is_error():
            raise ValueError(matcher.get_error())
        return matcher

    def start(self, compiled):
        matcher = compiled.deep_copy()
        fill = partial(matcher.unsafe_compute_mask_ptr, self.mask.ctypes.data, self.mask.nbytes)
        return fill, matcher.consume_token

    def _triggered_tags(self, form):
        (trigger,) = form["triggers"]
        make = partial(self.library.StructTag, trigger=trigger)
        tags = [
            make(begin=t["begin"], grammar=t["content"]["json_schema"], end=t["end"]) for t in form["tags"]
        ]
        return self.library.StructTag.to_grammar(tags, assume_special=False)


class XGrammar(Engine):
    is_dynamic = False

    def __init__(self):
        import torch
        import xgrammar

        super().__init__()
        self.library, self.tensor = xgrammar, torch.from_numpy(self.batch)
        info = xgrammar.TokenizerInfo([token or b"" for token in self.tokens], stop_token_ids=[LLAMA3_EOS])
        self.compiler = xgrammar.GrammarCompiler(
            info, max_threads=1, cache_limit_bytes=1 << 30, enable_dynamic_compilation=self.is_dynamic
        )

    def compile(self, kind, spec, **options):
        if kind == "grammar":
            return (self.compiler.compile_grammar if "::=" in spec else self.compiler.compile_lark)(spec)
        if kind == "structural_tag":
            return self.compiler.compile_structural_tag(spec)
        if kind in ("regex", "choice"):
            return self.compiler.compile_regex(_as_regex(kind, spec))
        return self.compiler.compile_json_schema(_as_schema(kind, spec), strict_mode=False)

    def start(self, compiled):
        matcher = self.library.GrammarMatcher(compiled)
        return partial(matcher.fill_next_token_bitmask, self.tensor), matcher.accept_token


class XGrammarDynamic(XGrammar):
    is_dynamic = True


class GLRMask(Engine):
    def __init__(self):
        import glrmask

        super().__init__()
        self.library = glrmask
        self.vocabulary = glrmask.Vocab.from_id_to_bytes(
            {i: text for i, text in enumerate(self.tokens) if text}
        )

    def compile(self, kind, spec, **options):
        if kind == "grammar":
            grammar = self.library.Grammar.from_lark(spec)
        elif kind in ("regex", "choice"):
            pattern = re.sub(r"(?<!\\)/", r"\\/", _as_regex(kind, spec))
            grammar = self.library.Grammar.from_lark(f"start: /{pattern}/")
        else:
            grammar = self.library.Grammar.from_json_schema(_as_schema(kind, spec))
        return grammar.compile(self.vocabulary, mask_strategy=self.library.MaskStrategy.AUTO)

    def start(self, compiled):
        self.state = compiled.start()
        return partial(self.state.fill_mask, self.mask), self.state.commit_token

    def may_end(self):
        return self.state.is_accepting()


class Outlines(Engine):
    def __init__(self):
        import outlines_core

        super().__init__()
        self.library = outlines_core
        self.vocabulary = outlines_core.Vocabulary(
            LLAMA3_EOS, {t: [i] for i, t in enumerate(self.tokens) if t}
        )

    def compile(self, kind, spec, **options):
        if kind in ("regex", "choice"):
            return self.library.Index(_as_regex(kind, spec), self.vocabulary)
        if kind in ("json", "json_object"):
            pattern = self.library.json_schema.build_regex_from_schema(_as_schema(kind, spec))
            return self.library.Index(pattern, self.vocabulary)
        raise ValueError(f"no {kind}")

    def start(self, compiled):
        guide = self.library.Guide(compiled)
        fill = partial(guide.write_mask_into, self.mask.ctypes.data, self.mask.size, 4)
        return fill, lambda token: guide.advance(token, False)


ENGINES = {
    "guiderail": Guiderail,
    "llguidance": LLGuidance,
    "xgrammar": XGrammar,
    "xgrammar-dynamic": XGrammarDynamic,
    "glrmask": GLRMask,
    "outlines-core": Outlines,
}
