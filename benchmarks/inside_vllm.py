"""Time per step inside a running vLLM, beside its stock backends, on the same requests.

    python -m benchmarks.inside_vllm [--model M] [--max-tokens 48] [--copies 1] [--options '{...}']

For a backend, a step is the scheduler's two calls for one batch: fill the bitmasks, and accept the sampled
tokens. vLLM then applies the bitmasks with one kernel for all backends, which is left out. On guiderail's
logits route a step is the processor's call, and that does include masking the logits.

The requests run twice: with schemas that the server has not seen, and then again. Compiling is not timed.
That favours a backend that computes its masks then, whereas guiderail computes each in the first step that
needs it. Times are the thread's CPU time, so a busy machine disturbs them little.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections import Counter

import numpy as np


def record(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


TEXT, INTEGER = {"type": "string"}, {"type": "integer"}
REQUESTS = [
    ("Describe Ada Lovelace.", record(name=TEXT, born=INTEGER, known_for=TEXT, country=TEXT)),
    ("Summarise Hamlet.", record(title=TEXT, summary=TEXT)),
    ("List some fruits.", record(fruits={"type": "array", "items": TEXT})),
    (
        "Order a pizza.",
        record(size={"enum": ["small", "large"]}, count=INTEGER, note=TEXT, paid={"type": "boolean"}),
    ),
    ("Give an address.", record(street=TEXT, zip={"type": "string", "pattern": "^[0-9]{5}$"}, city=TEXT)),
    ("Plan a trip.", record(stops={"type": "array", "items": record(city=TEXT, days=INTEGER)})),
    ("Review a film.", record(stars={"type": "integer", "minimum": 1, "maximum": 5}, review=TEXT)),
    (
        "Report the weather.",
        record(place=record(city=TEXT, country=TEXT), celsius={"type": "number"}, sky=TEXT),
    ),
]
SWITCHES = {"guiderail": "1", "guiderail-logits": "logits", "stock": "0"}  # for GUIDERAIL_VLLM
# What runs a test model on a CPU; see tests/integrations/vllm/cpu.
CPU_OPTIONS = {"dtype": "float32", "enforce_eager": True, "compilation_config": {"custom_ops": ["none"]}}


class Clock:
    """Adds up the time of some methods, step by step."""

    def __init__(self):
        self._step, self._times, self._sampling_steps = 0, Counter(), set()

    def take(self):
        """The µs of each step since the last call, but for those that only waited for a compiler."""
        steps, self._sampling_steps = self._sampling_steps, set()
        return np.array([self._times[step] for step in steps]) / 1e3

    def count(self, owner, name, *, starts_step=False):
        method = getattr(owner, name)

        def timed(*arguments, **options):
            self._step += starts_step
            if not starts_step:
                self._sampling_steps.add(self._step)
            start = time.thread_time_ns()
            result = method(*arguments, **options)
            self._times[self._step] += time.thread_time_ns() - start
            return result

        setattr(owner, name, timed)


def measure(arguments):
    """In a process of its own, since the plugin is on or off for a whole process."""
    import vllm
    from vllm.sampling_params import StructuredOutputsParams

    options = CPU_OPTIONS if os.environ.get("VLLM_TARGET_DEVICE") == "cpu" else {}
    batch = REQUESTS * arguments.copies
    llm = vllm.LLM(arguments.model, max_model_len=256, max_num_seqs=len(batch), **options | arguments.options)
    scheduler, clock = llm.llm_engine.engine_core.engine_core.scheduler, Clock()
    clock.count(scheduler, "get_grammar_bitmask", starts_step=True)
    clock.count(scheduler.structured_output_manager, "accept_tokens")
    if arguments.side == "guiderail-logits":
        from guiderail.integrations.vllm.processor import _instances

        clock.count(*_instances, "apply")

    def run(requests, max_tokens):
        chats = [[{"role": "user", "content": f"{prompt} Answer in JSON."}] for prompt, _ in requests]
        params = [
            vllm.SamplingParams(
                temperature=0, max_tokens=max_tokens, structured_outputs=StructuredOutputsParams(json=schema)
            )
            for _, schema in requests
        ]
        return [result.outputs[0] for result in llm.chat(chats, params, use_tqdm=False)]

    for name in ("xgrammar", "guidance", "outlines") if arguments.side == "stock" else [arguments.side]:
        if arguments.side == "stock":
            llm.llm_engine.vllm_config.structured_outputs_config.backend = name
        run([("Say a word.", record(word=TEXT))], 8)  # whatever a backend does once is not timed
        clock.take()
        for schemas in ("new", "known"):
            outputs = run(batch, arguments.max_tokens)
            times, tokens = clock.take(), sum(len(output.token_ids) for output in outputs)
            figures = (
                schemas,
                f"{np.median(times):,.0f}",
                f"{times.max():,.0f}",
                f"{times.sum() / tokens:,.1f}",
                tokens,
                sum(map(is_json, outputs)),
            )
            print("|", name, *(f"| {figure}" for figure in figures), "|", flush=True)


def is_json(output):
    try:
        json.loads(output.text)
    except ValueError:
        return False
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--max-tokens", type=int, default=48)
    parser.add_argument("--copies", type=int, default=1, help="of each request in the batch")
    parser.add_argument("--options", type=json.loads, default={}, help="for vllm.LLM, as JSON")
    parser.add_argument("--side", choices=SWITCHES, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.side:
        return measure(arguments)
    print("| Backend | Schemas | Median step, µs | Worst step | Per token | Tokens | Complete outputs |")
    print("| --- | --- |" + " ---: |" * 5, flush=True)
    for side, switch in SWITCHES.items():
        settings = {
            "GUIDERAIL_VLLM": switch,
            "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
            "VLLM_LOGGING_LEVEL": "ERROR",
        }
        command = [sys.executable, "-m", "benchmarks.inside_vllm", *sys.argv[1:], "--side", side]
        subprocess.run(command, env=os.environ | settings, check=True)


if __name__ == "__main__":
    main()
