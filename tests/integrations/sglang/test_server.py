"""SGLang's server with guiderail: overlapped steps, chunked prefill and a reasoning parser."""

import json
import re
import sys
from functools import partial

import jsonschema
import openai
import pytest
from huggingface_hub import snapshot_download

from guiderail import GuidedDecodingParams, think_then
from tests.integrations import servers
from tests.integrations.servers import as_format, at_once
from tests.integrations.snippets import snippets_with
from tests.integrations.vllm.programs import COUNTING, ESSAY, PERSON, SMOLLM, SUMS

ARGUMENTS = f"""
    --grammar-backend guiderail --served-model-name {SMOLLM} --device cpu --attention-backend torch_native
    --dtype float32 --max-total-tokens 2048 --context-length 512 --chunked-prefill-size 32
    --reasoning-parser qwen3 --enable-strict-thinking --tool-call-parser qwen --skip-server-warmup
"""
ADA = "Ada Lovelace is 36. Describe her as JSON."
WEATHER = {
    "name": "get_weather",
    "strict": True,
    "parameters": {
        "type": "object",
        "properties": {"city": {"enum": ["Paris", "Rome"]}, "note": {"type": "string"}},
        "required": ["city"],
        "additionalProperties": False,
    },
}
EOS, COMMA, ONE, X = 2, 28, 33, 104  # token ids


class Server(servers.Server):
    def chat(self, content=ADA, guiderail=None, extra=(), **options):
        messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": content}]
        body = {"chat_template_kwargs": {"enable_thinking": False}} | dict(extra)
        body |= {"custom_params": {"guiderail": guiderail}} if guiderail else {}
        options = {"temperature": 0, "max_tokens": 40, "extra_body": body} | options
        return self.client.chat.completions.create(model=SMOLLM, messages=messages, **options)

    def post(self, text, guiderail=None, request=(), **params):
        params |= {"custom_params": {"guiderail": guiderail}} if guiderail else {}
        body = {"text": text, "sampling_params": {"temperature": 0, "max_new_tokens": 20} | params}
        return self.http.post("/generate", json=body | dict(request))

    def generate(self, *arguments, **options):
        """The text, the finish reason and the tokens, from SGLang's own route."""
        response = self.post(*arguments, **options)
        assert response.status_code == 200, response.text
        reply = response.json()
        return reply["text"], reply["meta_info"]["finish_reason"], reply["output_ids"]

    def refusal(self, *arguments, **options):
        response = self.post(*arguments, **options)
        assert response.status_code == 400, response.text
        return response.json()["error"]["message"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = snapshot_download(
        SMOLLM, allow_patterns=["*.json", "merges.txt", "model.safetensors"], ignore_patterns="*/*"
    )
    command = [sys.executable, "-m", "sglang.launch_server", "--model-path", folder, *ARGUMENTS.split()]
    variables = {"SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION": "0"}
    with Server(tmp_path_factory.mktemp("server") / "log").running(command, **variables) as server:
        yield server


@pytest.fixture(autouse=True)
def stays_healthy(server):
    yield
    assert server.is_healthy(), server.log.read_text()
    assert "guiderail is failing" not in server.log.read_text()


def test_the_server_overlaps_its_steps_and_says_that_guiderail_is_on(server):
    assert server.http.get("/server_info").json()["disable_overlap_schedule"] is False
    assert re.search(r"guiderail \S+ is on; finish: always; objects: open", server.log.read_text())


def test_each_kind_of_constraint_in_one_batch_with_bad_ones(server):
    tag = {"type": "structural_tag", "format": {"type": "const_string", "value": "so be it"}}
    free = server.chat(max_tokens=6).choices[0].message.content
    calls = {
        "schema": {"response_format": as_format(PERSON)},
        "unsupported": {"response_format": as_format({"type": "string", "pattern": r"(a)\1"})},
        "object": {"response_format": {"type": "json_object"}, "max_tokens": 16},
        "malformed": {"extra": {"regex": "[0-9"}},
        "regex": {"extra": {"regex": "[0-9]{3}-[a-z]{2}"}},
        "small": {"response_format": as_format(PERSON), "max_tokens": 3},
        "gbnf": {"extra": {"ebnf": SUMS}},
        "undefined": {"extra": {"ebnf": "root ::= nowhere"}},
        "lark": {"extra": {"ebnf": 'start: ("up" | "down") "!"'}},
        "tag": {"response_format": tag},
        "free": {"max_tokens": 6},
    }
    replies = dict(zip(calls, at_once(*(partial(server.chat, **own) for own in calls.values())), strict=True))
    errors = {name: replies.pop(name) for name in ("unsupported", "malformed", "small", "undefined")}
    assert all(isinstance(error, openai.BadRequestError) for error in errors.values()), errors
    assert re.search("guiderail: .*backreference", errors["unsupported"].message)
    assert re.search("guiderail: .*never closed", errors["malformed"].message)
    assert re.search(r"guiderail: max_tokens=3 is too small.* \d+ would do", errors["small"].message)
    assert re.search("guiderail: .*nowhere", errors["undefined"].message)

    texts = {name: reply.choices[0].message.content for name, reply in replies.items()}
    jsonschema.validate(json.loads(texts["schema"]), PERSON)
    assert isinstance(json.loads(texts["object"]), dict)
    assert re.fullmatch("[0-9]{3}-[a-z]{2}", texts["regex"])
    assert re.fullmatch(r"[1-9] \+ [1-9] = [0-9]{1,2}", texts["gbnf"])
    assert texts["lark"] in ("up!", "down!")
    assert (texts["tag"], texts["free"]) == ("so be it", free)


def test_a_refusal_is_repeated_from_the_cache_and_options_are_part_of_its_key(server):
    schema = json.dumps({"type": "integer", "minimum": 1, "maximum": 9, "not": {"$ref": "nowhere.json"}})
    assert server.refusal("A digit:", json_schema=schema) == server.refusal("A digit:", json_schema=schema)
    schema = json.dumps({"type": "object", "minProperties": 1, "properties": {"a": {"const": 1}}})
    ask = partial(server.generate, "JSON:", json_schema=schema, logit_bias={X: 50}, max_new_tokens=10)
    assert "x" in ask()[0]
    assert json.loads(ask({"disable_additional_properties": True})[0]) == {"a": 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"finish": True}, "custom_params.guiderail.*finish"),
        ({"key_order": "sorted"}, "key_order must be"),
        ('{"processors": [{"kind": "CiteFromPrompt"}]}', "processors cannot be used with SGLang"),
    ],
)
def test_bad_options_are_named(server, options, message):
    assert re.search(f"guiderail: .*{message}", server.refusal("1", options, regex="1"))


def test_an_option_outside_guiderails_key_is_refused(server):
    refusal = server.refusal("1", regex="1", custom_params={"finish_within_max_tokens": False})
    assert "put it under custom_params.guiderail" in refusal


def test_a_tight_budget_in_each_mode(server):
    ask = partial(server.generate, "An essay:", json_schema=json.dumps(ESSAY), max_new_tokens=16)
    always, careful, never = at_once(
        ask, *(partial(ask, {"finish_within_max_tokens": mode}) for mode in ("careful", False))
    )
    for text, reason, tokens in (always, careful):
        jsonschema.validate(json.loads(text), ESSAY)
        assert (reason["type"], tokens[-1]) == ("length", EOS)
        assert len(tokens) <= 16
        # Without a budget the model writes the same up to there, and then something else.
        at = reason["guiderail_steered_at"]
        assert tokens[:at] == never[2][:at]
        assert tokens[at] != never[2][at]
    assert (never[1]["type"], len(never[2])) == ("length", 16)
    assert "guiderail_steered_at" not in never[1]
    with pytest.raises(json.JSONDecodeError):
        json.loads(never[0])


def test_a_careful_budget_leaves_a_number_to_the_model(server):
    ask = partial(
        server.generate, "Pi:", json_schema='{"type": "integer"}', max_new_tokens=4, logit_bias={ONE: 50}
    )
    always, careful = at_once(ask, partial(ask, {"finish_within_max_tokens": "careful"}))
    assert (always[0], careful[0]) == ("111", "1111")


def test_a_budget_that_only_narrows_the_masks_is_no_reason(server):
    """The prompt comes in chunks, whose rows get the same tight mask and give no token."""
    ask = partial(server.generate, "No. " * 20 + COUNTING, regex=" 1, 2|[A-Z. ]{30}")
    _, _, tokens = ask({"finish_within_max_tokens": False})
    assert server.http.post("/flush_cache").status_code == 200
    assert ask(max_new_tokens=len(tokens)) == (" 1, 2", {"type": "stop", "matched": EOS}, tokens)


def test_logit_bias_is_part_of_what_the_model_wants(server):
    ask = partial(server.generate, COUNTING, regex=" 1|x{40}", max_new_tokens=3)
    plain, biased = at_once(ask, partial(ask, logit_bias={X: 50}))
    assert (plain[0], plain[1]["type"]) == (" 1", "stop")
    assert (biased[0], biased[1]["guiderail_steered_at"]) == (" 1", 0)


def test_the_end_token_stays_out_of_a_steered_text(server):
    text, reason, tokens = server.generate(
        COUNTING, regex="[0-9, ]+", max_new_tokens=4, skip_special_tokens=False
    )
    assert re.fullmatch("[0-9, ]+", text)
    assert (reason["type"], tokens[-1]) == ("length", EOS)


def test_stop_tokens_and_a_least_length(server):
    stopped, held, ignored, unread = at_once(
        partial(server.generate, COUNTING, regex="[0-9, ]{6}", stop_token_ids=[COMMA]),
        partial(server.generate, COUNTING, regex=" 1", min_new_tokens=10),
        partial(server.generate, COUNTING, regex=" 1", ignore_eos=True),
        partial(server.generate, COUNTING, regex=" 1", max_new_tokens=0),
    )
    assert re.fullmatch("[0-9, ]{6}", stopped[0])
    assert COMMA not in stopped[2][:-1]
    assert (held[0], ignored[0], unread[0]) == (" 1", " 1", "")


def test_several_samples_and_a_stream(server):
    options = {"response_format": as_format(PERSON), "max_tokens": 20}
    sampled, chunks = at_once(
        partial(server.chat, n=3, temperature=1, **options), lambda: list(server.chat(stream=True, **options))
    )
    texts = [choice.message.content for choice in sampled.choices]
    texts.append("".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices))
    assert len(texts) == 4
    for text in texts:
        jsonschema.validate(json.loads(text), PERSON)


def test_tool_calls(server):
    tools = [{"type": "function", "function": WEATHER}]
    ask = partial(server.chat, "How is the weather in Paris?", tools=tools, parallel_tool_calls=False)
    named = {"type": "function", "function": {"name": "get_weather"}}
    for reply in at_once(
        *(partial(ask, tool_choice=choice, max_tokens=36) for choice in ("required", named))
    ):
        call = reply.choices[0].message.tool_calls[0]
        assert call.function.name == "get_weather"
        jsonschema.validate(json.loads(call.function.arguments), WEATHER["parameters"])


def test_reasoning_is_free_and_counts_against_the_budget(server):
    think = partial(server.generate, ADA, request={"require_reasoning": True, "max_thinking_tokens": 6})
    free, guided = at_once(think, partial(think, json_schema=json.dumps(ESSAY), max_new_tokens=24))
    thought, _, answer = guided[0].partition("</think>")
    assert thought
    assert free[0].startswith(f"{thought}</think>")
    jsonschema.validate(json.loads(answer), ESSAY)
    assert (guided[1]["type"], guided[2][-1]) == ("length", EOS)
    assert 20 < len(guided[2]) <= 24


def test_a_constraint_may_cover_the_reasoning(server):
    think = partial(server.generate, ADA, request={"require_reasoning": True})
    tag = think_then(GuidedDecodingParams(regex="[0-9]")).structural_tag
    asked, described = at_once(
        partial(think, {"in_reasoning": True}, regex="[0-9]{2}"),
        partial(think, structural_tag=tag),
    )
    assert re.fullmatch("[0-9]{2}", asked[0])
    assert re.fullmatch(r"(?s)<think>.*</think>\s*[0-9]", described[0])


def test_the_manuals_snippet_runs(server):
    (snippet,) = snippets_with(".*127.0.0.1:30000")
    answering = 'extra_body={"chat_template_kwargs": {"enable_thinking": False}, '  # SmolLM2 cannot reason
    exec(
        snippet.replace("http://127.0.0.1:30000", server.url).replace("extra_body={", answering), names := {}
    )
    assert isinstance(json.loads(names["reply"].choices[0].message.content), dict)
