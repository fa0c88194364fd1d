"""`guiderail serve` under the `openai` client, with async scheduling, chunked prefill and few KV blocks."""

import json
import re
import shlex
import sys
from importlib.metadata import version

import jsonschema
import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

from guiderail import (
    CiteFromPromptLogitsProcessor,
    Compiler,
    ForceLastPhraseLogitsProcessor,
    GuidedDecodingParams,
    SamplingParams,
    TriggerPhraseLogitsProcessor,
    Vocabulary,
    think_then,
)
from tests.integrations import servers
from tests.integrations.servers import as_format, at_once
from tests.integrations.snippets import snippets_with
from tests.integrations.vllm.programs import (
    COUNTING,
    ESSAY,
    PERSON,
    SMOLLM,
    SUMS,
    reasoning_tokenizer,
    stepwise,
)

VLLM_ARGUMENTS = """
    --dtype float32 --enforce-eager -cc '{"custom_ops":["none"]}' --max-model-len 128 --max-num-seqs 8
    --max-num-batched-tokens 32 --block-size 32 --num-gpu-blocks-override 9 --no-enable-prefix-caching
    --enable-auto-tool-choice --tool-call-parser qwen3_coder --tool-strict-level parameter
    --reasoning-parser deepseek_v3 --guiderail-closed-objects
    --reasoning-config '{"reasoning_start_str": "<think>", "reasoning_end_str": "</think>"}'
"""
ADA = "Ada Lovelace is 36. Describe her as JSON."
WEATHER = {  # not strict, so only --tool-strict-level has vLLM send its schema
    "name": "get_weather",
    "parameters": {
        "type": "object",
        "properties": {"city": {"enum": ["Paris", "Rome"]}, "days": {"type": "integer", "maximum": 9}},
        "required": ["city", "days"],
        "additionalProperties": False,
    },
}
COMMA, ONE, SEVEN = 28, 33, 39  # tokens
NEUTRAL = [{"kind": "GenLength", "boost_factor": 0}]  # changes nothing but the route
ROUTES = pytest.mark.parametrize("processors", [[], NEUTRAL], ids=["bitmasks", "logits"])


class Server(servers.Server):
    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        (value,) = (sample.value for sample in samples if labels.items() <= sample.labels.items())
        return value

    def chat(self, content=ADA, guide=None, guiderail=None, extra=(), **options):
        messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": content}]
        options = {"temperature": 0, "max_tokens": 40, "extra_body": body(guide, guiderail, extra)} | options
        return self.client.chat.completions.create(model=SMOLLM, messages=messages, **options)

    def complete(self, prompt, guide=None, guiderail=None, extra=(), **options):
        options = {"temperature": 0, "extra_body": body(guide, guiderail, extra)} | options
        return self.client.completions.create(model=SMOLLM, prompt=prompt, **options).choices[0]


def body(guide, guiderail, extra):
    fields = {"structured_outputs": guide, "vllm_xargs": guiderail and {"guiderail": json.dumps(guiderail)}}
    return {name: value for name, value in fields.items() if value} | dict(extra)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    machines, log = tmp_path_factory.mktemp("machines"), tmp_path_factory.mktemp("server") / "log"
    tokenizer = reasoning_tokenizer(tmp_path_factory.mktemp("tokenizer"))
    compiler = Compiler(Vocabulary.from_pretrained(tokenizer))
    compiler.compile(GuidedDecodingParams(regex="[A-Z]{2}-[0-9]{2}")).save(machines / "code.machine")
    command = [
        *(sys.executable, "-m", "guiderail.cli", "serve", SMOLLM, "--guiderail-machines", str(machines)),
        *("--tokenizer", tokenizer, *shlex.split(VLLM_ARGUMENTS)),
    ]
    variables = {
        "CPUSHIM_ASYNC_SCHEDULING": "1",
        "VLLM_ENABLE_V1_MULTIPROCESSING": "1",
        "VLLM_ENGINE_READY_TIMEOUT_S": str(servers.PATIENCE),
    }
    with Server(log).running(command, **variables) as server:
        yield server


@pytest.fixture(autouse=True)
def stays_healthy(server):
    yield
    assert server.is_healthy(), server.log.read_text()
    assert not re.search("guiderail is (failing|replaying|retrying)", server.log.read_text())


def test_each_kind_of_constraint(server):
    tag = {"type": "structural_tag", "format": {"type": "const_string", "value": "so be it"}}
    schema, anything, regex, choice, grammar, tagged, saved, lookahead = at_once(
        lambda: server.chat(response_format=as_format(PERSON)),
        lambda: server.chat(response_format={"type": "json_object"}, max_tokens=10),
        lambda: server.chat(guide={"regex": r"\d{3}-\d{2}"}),
        lambda: server.chat(guide={"choice": ["young", "old"]}),
        lambda: server.chat(guide={"grammar": SUMS}),
        lambda: server.chat(response_format=tag),
        lambda: server.chat(guiderail={"machine": "code"}),
        lambda: server.chat(guide={"regex": "(?![1-8])[0-9]"}),  # no stock backend takes this
    )
    jsonschema.validate(json.loads(schema.choices[0].message.content), PERSON)
    assert isinstance(json.loads(anything.choices[0].message.content), dict)
    for reply, pattern in [
        (regex, r"\d{3}-\d{2}"),
        (choice, "young|old"),
        (grammar, r"[1-9] \+ [1-9] = \d\d?"),
        (tagged, "so be it"),
        (saved, "[A-Z]{2}-[0-9]{2}"),
        (lookahead, "[09]"),
    ]:
        assert re.fullmatch(pattern, reply.choices[0].message.content)
        assert reply.choices[0].finish_reason == "stop"
    assert schema.choices[0].finish_reason == "stop"


def test_the_manuals_clients_run(server, monkeypatch, capsys):
    monkeypatch.setattr(openai, "OpenAI", lambda base_url, api_key: server.client)
    snippets = snippets_with(".*127.0.0.1:8000")
    assert snippets
    for snippet in snippets:
        exec(snippet, {})
        assert isinstance(json.loads(capsys.readouterr().out), dict), snippet


def test_a_tool_that_is_not_strict_is_called_in_xml_and_read_back(server):
    def call(tool_choice):
        tools = [{"type": "function", "function": WEATHER}]
        return server.chat("Weather in Rome?", tools=tools, tool_choice=tool_choice, max_tokens=44)

    named = {"type": "function", "function": {"name": "get_weather"}}
    for reply in at_once(lambda: call(named), lambda: call("required")):
        function = reply.choices[0].message.tool_calls[0].function
        assert function.name == "get_weather"
        jsonschema.validate(json.loads(function.arguments), WEATHER["parameters"])


@ROUTES
def test_a_tight_budget_is_kept_and_reported(server, processors):
    def ask(**options):
        given = {
            "response_format": as_format(ESSAY),
            "max_tokens": 12,
            "guiderail": {"processors": processors},
        }
        return server.chat("Write a long essay on the sea.", **given | options)

    whole, chunks, several, opted_out = at_once(
        ask,
        lambda: [chunk.choices[0] for chunk in ask(stream=True)],
        lambda: ask(n=2, temperature=1.5, seed=1),
        lambda: ask(max_tokens=3, guiderail={"processors": processors, "finish_within_max_tokens": False}),
    )
    for choice in [*whole.choices, *several.choices]:
        jsonschema.validate(json.loads(choice.message.content), ESSAY)
        assert choice.finish_reason == "length"
    assert whole.usage.completion_tokens <= 12
    assert several.choices[0].message.content != several.choices[1].message.content
    assert "".join(chunk.delta.content or "" for chunk in chunks) == whole.choices[0].message.content
    assert chunks[-1].finish_reason == "length"
    assert (opted_out.usage.completion_tokens, opted_out.choices[0].finish_reason) == (3, "length")


@ROUTES
def test_vllms_ways_to_end_agree_with_the_machine(server, processors):
    def ask(regex, **extra):
        return server.complete(COUNTING, {"regex": regex}, {"processors": processors}, extra, max_tokens=8)

    ignored, held, short, stopped = at_once(
        lambda: ask("[a-c]{1,2}", ignore_eos=True),
        lambda: ask("[0-9]+", min_tokens=4),
        lambda: ask("7", min_tokens=4),
        lambda: ask("[0-9]{2}", stop_token_ids=[COMMA]),
    )
    assert re.fullmatch("[a-c]{2}", ignored.text)
    assert re.fullmatch("[0-9]{4,}", held.text)
    assert (short.text, short.finish_reason) == ("7", "stop")
    assert re.fullmatch("[0-9]{2}", stopped.text)


@ROUTES
def test_an_end_token_that_the_budget_forced_is_no_part_of_the_text(server, processors):
    def ask(**extra):
        return server.complete(COUNTING, {"regex": "[0-9]+"}, {"processors": processors}, extra, max_tokens=3)

    for choice in at_once(
        lambda: ask(logit_bias={SEVEN: 100}, skip_special_tokens=False),  # as tool parsers have it
        lambda: ask(logit_bias={SEVEN: 100, COMMA: 50}, stop_token_ids=[COMMA]),
    ):
        assert (choice.text, choice.finish_reason) == ("77", "length")


@ROUTES
def test_length_is_said_only_where_the_budget_overruled_the_model(server, embedded, processors):
    cases = [  # the budget narrows a mask in each
        {"regex": " [1-9](, [1-9])?", "max_tokens": 3, "logit_bias": {COMMA: -100}},
        {"regex": " [1-9](, [1-9])?", "max_tokens": 3},
        {"regex": " (1|[2-9]00)", "max_tokens": 3, "logit_bias": {ONE: 100}},
    ]
    replies = at_once(
        *(
            lambda case=case: server.complete(
                COUNTING,
                {"regex": case["regex"]},
                {"processors": processors},
                **{name: value for name, value in case.items() if name != "regex"},
            )
            for case in cases
        )
    )
    all_params = [
        SamplingParams(temperature=0, guided_decoding=GuidedDecodingParams(regex=case.pop("regex")), **case)
        for case in cases
    ]
    expected = embedded.generate([COUNTING] * len(cases), list(map(stepwise, all_params)), use_tqdm=False)
    found = [(reply.text, reply.finish_reason) for reply in replies]
    assert found == [(result.outputs[0].text, result.outputs[0].finish_reason) for result in expected]
    assert [reason for _, reason in found] == ["stop", "length", "stop"]


@ROUTES
def test_careful_finishing_leaves_a_number_to_the_model(server, embedded, processors):
    schema = {"type": "array", "prefixItems": [{"type": "integer"}], "minItems": 1, "items": False}
    essay = {"type": "string", "minLength": 1}
    cases = [(schema, True), (schema, "careful"), (essay, "careful")]
    shared = {"max_tokens": 5, "logit_bias": {SEVEN: 100}}
    replies = at_once(
        *(
            lambda case=case: server.complete(
                COUNTING,
                {"json": case[0], "disable_any_whitespace": True},
                {"processors": processors, "finish_within_max_tokens": case[1]},
                **shared,
            )
            for case in cases
        )
    )
    all_params = [
        SamplingParams(
            temperature=0,
            guided_decoding=GuidedDecodingParams(json=schema, disable_any_whitespace=True),
            finish_within_max_tokens=finish,
            **shared,
        )
        for schema, finish in cases
    ]
    expected = embedded.generate([COUNTING] * len(cases), list(map(stepwise, all_params)), use_tqdm=False)
    assert [reply.text for reply in replies] == [result.outputs[0].text for result in expected]
    assert [reply.text for reply in replies[:2]] == ["[77]", "[7777"]
    assert "7" in json.loads(replies[2].text)
    assert {reply.finish_reason for reply in replies} == {"length"}


def test_constraint_and_processors_start_when_the_reasoning_ends(server):
    def ask(processors, guide=None, **options):
        extra = {"chat_template_kwargs": {"thinking": True}, "thinking_token_budget": 2}
        return server.chat("Hello!", guide, {"processors": processors}, extra, **options)

    choice = [{"kind": "MultipleChoice", "choices": ["7", "8"]}]
    tag = think_then(GuidedDecodingParams(regex="7"), begin="", max_tokens=2).structural_tag
    bitmasks, logits, chosen, tagged = at_once(
        lambda: ask([], {"regex": "7{9}|7+8"}, max_tokens=7, logit_bias={SEVEN: 100}),
        lambda: ask(NEUTRAL, {"regex": "7{9}|7+8"}, max_tokens=7, logit_bias={SEVEN: 100}),
        lambda: ask(choice, max_tokens=7, logit_bias={ONE: 100}),
        lambda: server.chat(
            "Hello!",
            {"structural_tag": tag},
            {"processors": NEUTRAL},
            {"chat_template_kwargs": {"thinking": True}},
            max_tokens=7,
        ),
    )
    for reply in (bitmasks, logits):  # two tokens of reasoning and its end leave four, with EOS
        (output,) = reply.choices
        assert (output.message.reasoning, output.message.content) == ("77", "778")
        assert (output.finish_reason, reply.usage.completion_tokens) == ("length", 7)
    assert chosen.choices[0].message.reasoning == "11"
    assert chosen.choices[0].message.content.strip() in ("7", "8")
    assert tagged.choices[0].message.content.strip() == "7"


def test_objects_are_closed_unless_a_request_says_otherwise(server):
    def ask(**options):
        schema = {"type": "object", "properties": {"a": {"const": 1}}, "minProperties": 2}
        return server.chat(response_format=as_format(schema), guiderail=options, max_tokens=1)

    closed, opened = at_once(ask, lambda: ask(disable_additional_properties=False))
    assert "unsatisfiable" in closed.message
    assert "max_tokens=1 is too small" in opened.message


def test_an_operator_sees_the_settings_the_warnings_and_the_metrics(server):
    def counts():
        names = ("compile_seconds_count", "cache_hits_total", "refusals_total")
        changed = "guiderail_budget_changed_outputs_total"
        return [
            *(server.metric(f"guiderail_{name}") for name in names),
            *(server.metric(changed, how=how) for how in ("steered", "cut_off")),
            server.metric("guiderail_requests_total", route="logits"),
        ]

    def ask(request_id, **options):
        schema = {"type": "string", "minLength": 1, "$ref": "#/no\nwhere"}
        options, headers = {"lenient": True, "processors": NEUTRAL} | options, {"X-Request-Id": request_id}
        return server.complete(COUNTING, {"json": schema}, options, max_tokens=4, extra_headers=headers)

    before = counts()
    ask("first")
    at_once(lambda: ask("second", finish_within_max_tokens=False), lambda: ask("third", lenient=False))
    assert [now - then for now, then in zip(counts(), before, strict=True)] == [1, 1, 1, 1, 1, 2]

    log = server.log.read_text()
    (warning,) = re.findall(".*are not enforced.*", log)
    assert re.search(r"WARNING .* guiderail: request 'cmpl-first-0': .*\$ref", warning)
    assert re.findall(r"guiderail \S+ is on.*", log) == [
        f"guiderail {version('guiderail')} is on; route: bitmasks, or logits with processors; "
        "finish: always; objects: closed; drafts: off; machines: 'code'"
    ]


BAD = [
    ({"guide": {"regex": "a(b"}}, "guiderail: "),
    (
        {"guide": {"json": {"type": "integer", "minimum": 2, "maximum": 1}}},
        "guiderail: ",
    ),
    ({"guide": {"json": PERSON}, "max_tokens": 2}, "max_tokens=2 is too small"),
    ({"guide": {"choice": ["x" * 3_000_000]}}, "3000002 characters"),
    ({"guiderail": {"processors": [{"kind": "GenLength"}]}}, "boost_factor"),
    ({"guiderail": {"machine": "../machines/code"}}, "no machine named"),
    ({"guiderail": {"finish_within_max_tokens": "always"}}, 'true, false or "careful"'),
    (
        {
            "guiderail": {"processors": NEUTRAL, "in_reasoning": True},
            "extra": {"thinking_token_budget": 2},
        },
        "thinking_token_budget would overrule",
    ),
    ({"guide": {"grammar": ""}}, "guiderail: "),
    ({"guide": {"json": "[" * 100_000}}, "guiderail: "),
    ({"guide": {"structural_tag": '{"type": "structural_tag", "format": {"type": "?"}}'}}, "guiderail: "),
    ({"guide": {"choice": []}}, "choice is empty"),
    ({"guide": {"json": PERSON}, "guiderail": {"machine": "code"}}, "not both"),
    ({"guide": {"regex": "a"}, "extra": {"use_beam_search": True}}, "beam search takes no constraint"),
    (
        {"guide": {"regex": "a"}, "extra": {"ignore_eos": True, "stop_token_ids": list(range(200, 328))}},
        "at most 128",
    ),
    ({"extra": {"min_tokens": 1, "stop_token_ids": list(range(200, 328))}}, "at most 128"),
    ({"extra": {"allowed_token_ids": list(range(1025))}}, "1024 tokens in allowed_token_ids"),
    ({"logit_bias": dict.fromkeys(map(str, range(1025)), 1)}, "1024 tokens in logit_bias"),
    ({"extra": {"guided_choice": ["a"]}}, "structured_outputs.choice"),
    ({"extra": {"guided_json": PERSON, "use_beam_search": True}}, "structured_outputs.json"),
    ({"extra": {"vllm_xargs": {"guiderail": "{"}}}, "vllm_xargs.guiderail"),
    ({"extra": {"vllm_xargs": {"guiderail_ticket": "[]"}}}, "put the options as JSON"),
    ({"extra": {"vllm_xargs": {"finish_within_max_tokens": "careful"}}}, "put the options as JSON"),
    ({"extra": {"guiderail": {"machine": "person"}}}, "does not read the field 'guiderail'"),
    ({"extra": {"key_order": "any"}}, "does not read the field 'key_order'"),
    ({"guiderail": {"processors": [{"kind": "ForceLastPhrase", "phrase": "\ud800"}]}}, "guiderail: "),
    (
        {"guide": {"regex": "a"}, "guiderail": {"processors": [{"kind": "ForceLastPhrase", "phrase": "b"}]}},
        "no place",
    ),
]


@pytest.mark.parametrize(("options", "message"), BAD, ids=range(len(BAD)))
def test_a_bad_request_gets_400_and_our_message(server, options, message):
    with pytest.raises(openai.BadRequestError, match=message):
        server.chat(**options)


def test_sixteen_mixed_requests_match_the_embedded_engine_through_preemption(server, embedded):
    counting = {"regex": "( [1-9],){4}"}
    once = {"phrase": " and so on", "trigger_token_phrase": ","}
    good = [
        ({}, [], []),
        (counting, [], []),
        (counting, NEUTRAL, []),
        ({"json": ESSAY}, [], []),
        ({}, [{"kind": "TriggerPhrase", **once}], [TriggerPhraseLogitsProcessor(None, **once)]),
        (
            {"json": PERSON},
            [{"kind": "CiteFromPrompt", "boost_factor": 3}],
            [CiteFromPromptLogitsProcessor(None, 3)],
        ),
    ]
    cases = [(prompt, *case) for prompt in (COUNTING, COUNTING[:-3]) for case in good]
    cases[0] = (
        COUNTING,
        {},
        [{"kind": "ForceLastPhrase", "phrase": " Bye."}],
        [ForceLastPhraseLogitsProcessor(" Bye.", None)],
    )
    calls = [
        lambda case=case: server.complete(case[0], case[1], {"processors": case[2]}, max_tokens=14)
        for case in cases
    ]
    for place, (options, _) in enumerate(BAD[:3] + BAD[4:5]):
        calls.insert(4 * place, lambda options=options: server.chat(**options))
    before = server.metric("vllm:num_preemptions_total")
    replies = at_once(*calls)

    assert [isinstance(reply, openai.BadRequestError) for reply in replies] == [True, False, False, False] * 4
    all_params = [
        SamplingParams(
            temperature=0,
            max_tokens=14,
            guided_decoding=GuidedDecodingParams(**guide) if guide else None,
            logits_processors=processors,
        )
        for _, guide, _, processors in cases
    ]
    expected = embedded.generate([case[0] for case in cases], list(map(stepwise, all_params)), use_tqdm=False)
    del replies[::4]
    assert [reply.text for reply in replies] == [result.outputs[0].text for result in expected]
    assert replies[0].text.count(" Bye.") == replies[4].text.count(" and so on") == 1
    assert server.metric("vllm:num_preemptions_total") > before
