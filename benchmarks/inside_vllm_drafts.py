"""Engine steps in a running vLLM without drafts, with guiderail's, and with vLLM's own n-gram speculator.

    python -m benchmarks.inside_vllm_drafts [--records 12] [--drafts 8] [--example] [--options '{...}']

The requests are the extractions of `benchmarks.fidelity`, greedy and one at a time. guiderail enforces the
schemas on every side. "Tokens run" are those that the model read after the prompts, rejected drafts included.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.fidelity.records import cases
from benchmarks.inside_vllm import CPU_OPTIONS

METHODS = {
    "none": None,
    "guiderail": {"method": "guiderail"},
    "ngram": {"method": "ngram", "prompt_lookup_min": 1, "prompt_lookup_max": 4},
}


def measure(arguments):
    """In a process of its own, so that each side starts with nothing learnt."""
    import vllm
    from vllm.sampling_params import StructuredOutputsParams

    options = (CPU_OPTIONS if os.environ.get("VLLM_TARGET_DEVICE") == "cpu" else {}) | arguments.options
    if method := METHODS[arguments.side]:
        options["speculative_config"] = method | {"num_speculative_tokens": arguments.drafts}
    llm = vllm.LLM(arguments.model, max_model_len=256, max_num_seqs=1, enable_prefix_caching=False, **options)
    scheduler, sizes = llm.llm_engine.engine_core.engine_core.scheduler, []
    update = scheduler.update_from_output

    def count(scheduled, output):
        sizes.append(scheduled.total_num_scheduled_tokens)
        return update(scheduled, output)

    scheduler.update_from_output, results = count, []
    for case in cases(arguments.records, seed=0):
        guide = StructuredOutputsParams(
            json=case.type.model_json_schema(), disable_additional_properties=True
        )
        params = vllm.SamplingParams(temperature=0, max_tokens=96, structured_outputs=guide)
        results += llm.chat(case.chat(with_example=arguments.example), params, use_tqdm=False)
    found = {
        "steps": len(sizes) - sizes.count(0),
        "run": sum(sizes) - sum(len(result.prompt_token_ids) for result in results),
        "outputs": [list(result.outputs[0].token_ids) for result in results],
    }
    arguments.out.write_text(json.dumps(found))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--records", type=int, default=12)
    parser.add_argument("--drafts", type=int, default=8, help="the most for a step")
    parser.add_argument("--example", action="store_true", help="show a solved record in each prompt")
    parser.add_argument("--options", type=json.loads, default={}, help="for vllm.LLM, as JSON")
    parser.add_argument("--side", choices=METHODS, help=argparse.SUPPRESS)
    parser.add_argument("--out", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.side:
        return measure(arguments)
    settings = {"GUIDERAIL_VLLM": "1", "VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_LOGGING_LEVEL": "ERROR"}
    print("| Drafts | Engine steps | Times fewer | Tokens written | Tokens run | Same outputs |")
    print("| --- |" + " ---: |" * 5, flush=True)
    plain = None
    for side in METHODS:
        with tempfile.NamedTemporaryFile() as out:
            command = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--side", side, "--out", out.name]
            subprocess.run(command, env=os.environ | settings, check=True)
            found = json.load(out)
        plain = plain or found
        same = sum(ours == theirs for ours, theirs in zip(found["outputs"], plain["outputs"], strict=True))
        figures = (
            found["steps"],
            f"{plain['steps'] / found['steps']:.2f}",
            sum(map(len, found["outputs"])),
            found["run"],
            f"{same} of {arguments.records}",
        )
        print("|", side, *(f"| {figure}" for figure in figures), "|", flush=True)


if __name__ == "__main__":
    main()
