"""vLLM's tool parsers without a server: each turns a request into a constraint, and reads an output back."""

import json
import tempfile
from functools import cache
from importlib.resources import files
from itertools import groupby
from pathlib import Path
from types import SimpleNamespace

from mistral_common.tokens.tokenizers.tekken import Tekkenizer
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.parser.harmony_utils import get_encoding
from vllm.parser import ParserManager
from vllm.tokenizers.mistral import MistralTokenizer

from guiderail import Compiler, GuidedDecodingParams, Vocabulary
from tests.compile.calls import PIECES, SPECIAL, text_of

ORDINARY = """
    <tool_calls> </tool_calls> <minimax:tool_call> </minimax:tool_call> <longcat_tool_call> <function=
    </longcat_tool_call> <｜tool▁calls▁begin｜> <｜tool▁calls▁end｜> <｜tool▁call▁begin｜> <｜tool▁call▁end｜>
    <｜tool▁sep｜> <｜DSML｜function_calls> <｜DSML｜tool_calls> <think> </think> {"name":
"""
MORE_SPECIAL = """
    <|tool_calls_section_begin|> <|tool_calls_section_end|> <|tool_call_argument_begin|> <|tool_call_start|>
    <|START_ACTION|> <|END_ACTION|> <|START_THINKING|> <|END_THINKING|>
    <|plamo:begin_tool_requests:plamo|> <|plamo:end_tool_requests:plamo|>
"""
# What "hf" and "beam" read from a tokenizer's configuration, here for calls like Qwen's.
RESPONSE_TEMPLATE = {
    "start_anchor": "<|start|>",
    "fields": {
        "content": {"content": "text"},
        "tool_calls": {
            "open_pattern": r"<function=(?P<name>\w+)>",
            "close": "</function>",
            "repeats": True,
            "content": "xml-inline",
            "content_args": {
                "tag_pattern": r"<parameter=(?P<key>\w+)>(?P<value>.*?)</parameter>",
                "value_parser": {"name": "json"},
            },
            "transform": {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}},
        },
    },
}


@cache
def small_tokenizer(*more_special):
    """Bytes, and a token for each marker, so that random outputs are full of markers."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    inner = Tokenizer(models.BPE({character: index for index, character in enumerate(alphabet)}, []))
    inner.pre_tokenizer, inner.decoder = (
        pre_tokenizers.ByteLevel(add_prefix_space=False),
        decoders.ByteLevel(),
    )
    inner.add_tokens([piece for piece in (PIECES + ORDINARY).split() if len(piece) > 1])
    inner.add_special_tokens([*(SPECIAL + MORE_SPECIAL).split(), *more_special])
    return PreTrainedTokenizerFast(
        tokenizer_object=inner, eos_token="<|eos|>", response_template=RESPONSE_TEMPLATE
    )


@cache
def tekken():
    """The vocabulary that mistral-common ships, as of the version whose models take grammars."""
    model = json.loads((files("mistral_common") / "data" / "tekken_240911.json").read_text())
    names = [token["token_str"] for token in Tekkenizer.DEPRECATED_SPECIAL_TOKENS]
    names += ["[ARGS]", "[CALL_ID]", "[THINK]", "[/THINK]"]
    model["config"]["version"] = "v13"
    model["special_tokens"] = [
        {"rank": rank, "token_str": name, "is_control": True} for rank, name in enumerate(names)
    ]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tekken.json").write_text(json.dumps(model))
        return MistralTokenizer.from_pretrained(folder)


@cache
def compiler_for(tokenizer):
    return Compiler(Vocabulary.from_tokenizer(tokenizer))


class Exchange:
    """One chat request to a server that was started with this parser."""

    def __init__(self, parser, strict_level=None, **fields):
        self._name = parser
        harmony = ["<|return|>"] if parser == "openai" else []
        self.tokenizer = tekken() if parser == "mistral" else small_tokenizer(*harmony)
        self.compiler = compiler_for(self.tokenizer)
        self._class = ParserManager.get_parser(
            parser, enable_auto_tools=True, is_harmony=parser == "openai", tool_strict_level=strict_level
        )
        self.request = ChatCompletionRequest(messages=[{"role": "user", "content": "Hello"}], **fields)
        self.request = self._new_parser().adjust_request(self.request)

    def params(self):
        """None, if the parser leaves the output free."""
        given = self.request.extract_structured_outputs()
        return given and GuidedDecodingParams(
            json=given.json, grammar=given.grammar, structural_tag=given.structural_tag
        )

    def read(self, tokens):
        """The name and the text of the arguments of each call."""
        text = text_of(self.compiler.vocabulary, tokens)
        if self._name == "openai":
            tokens = self._in_harmony(tokens)
        _, _, calls = self._new_parser().parse(text, self.request, True, tokens)
        return [(call.name, call.arguments) for call in calls or ()]

    def _new_parser(self):
        model = SimpleNamespace(architecture="Cohere2ForCausalLM", hf_text_config=None, hf_overrides=None)
        config = {"model_config": model} if self._name.startswith("cohere") else {}
        return self._class(self.tokenizer, self.request.tools, **config)

    def _in_harmony(self, tokens):
        """Its parser reads gpt-oss's own ids."""
        vocabulary, ids = self.compiler.vocabulary, []
        for is_text, run in groupby(tokens, lambda token: bool(vocabulary.tokens[token])):
            special = {"allowed_special": set() if is_text else "all", "disallowed_special": ()}
            ids += get_encoding().encode(text_of(vocabulary, list(run)), **special)
        return ids
