"""Compile every Triton kernel for real GPUs, which needs none: `python -m tests.runtime.cubins`.

It is a process of its own, since Triton cannot both interpret and compile. The launches are those of a
runtime's start-up and of its steps, and Triton's own binder says what each would be specialised on.
"""

import json
import sys
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

from guiderail import Compiler, GuidedDecodingParams, Runtime, Vocabulary
from guiderail.runtime.backends.triton import layout

VOCABULARY = Vocabulary([*(bytes([byte]) for byte in range(256)), None], [256])


def record_launches():
    """Each distinct (kernel, specialisation, warps), and whether it first came at start-up."""
    launches, backend, is_starting = {}, make_backend(GPUTarget("cuda", 90, 32)), True

    def record(kernel, *arguments, grid, warmup, num_warps):
        bind = create_function_from_signature(kernel.signature, kernel.params, backend)
        launches.setdefault((kernel, tuple(bind(*arguments)[1]), num_warps), is_starting)

    machine = Compiler(VOCABULARY).compile(GuidedDecodingParams(regex="a+"))
    with (
        patch.object(triton.JITFunction, "run", record),
        patch.object(triton.knobs.runtime, "interpret", True),
    ):
        runtimes = [Runtime(VOCABULARY, resident=resident, backend="triton") for resident in (False, True)]
        is_starting = False
        for runtime in runtimes:
            slots = [runtime.add(machine) for _ in range(16)]
            for dtype in (torch.float32, torch.float16, torch.bfloat16, torch.float64):
                runtime.apply(torch.zeros(16, VOCABULARY.size, dtype=dtype), slots)
                runtime.apply(
                    torch.zeros(1, 2 * VOCABULARY.size, dtype=dtype)[:, 1::2], torch.tensor(slots[:1])
                )
            runtime.overruled(slots)
            runtime.advance(slots, [97] * 16)
            runtime.advance(torch.tensor(slots).int(), torch.tensor([97] * 16))
    return launches


def main(capabilities):
    import guiderail.runtime.backends.triton.opening  # noqa: F401 (before the interpreter is feigned)

    for (kernel, kinds, warps), is_at_start in record_launches().items():
        signature = {name: kind for name, (kind, _) in zip(kernel.arg_names, kinds, strict=True)}
        for capability in capabilities:
            source = ASTSource(kernel, signature, {"LAYOUT": layout.DIGEST})
            code = triton.compile(source, GPUTarget("cuda", capability, 32), {"num_warps": warps}).asm
            report = {
                "kernel": kernel.__name__,
                "capability": capability,
                "is_at_start": is_at_start,
                "globals": len(kernel.used_global_vals),
                "cubin": len(code["cubin"]),
                "wide_stores": code["ptx"].count("st.global.v4"),
            }
            print(json.dumps(report), flush=True)


if __name__ == "__main__":
    main([int(number) for number in sys.argv[1:]] or [80, 90])
