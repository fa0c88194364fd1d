"""Compile every Triton kernel for real GPUs, which needs none: `python -m tests.runtime.cubins`.

It is a process of its own, since Triton cannot both interpret and compile. The arguments' types are those
that a runtime passes.
"""

import json
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from guiderail import Compiler, GuidedDecodingParams, Runtime, Vocabulary

# A width that is a multiple of 16, as real ones are, lets the compiler vectorise.
VOCABULARY = Vocabulary([*(bytes([byte]) for byte in range(256)), *[None] * 16], [256])
POINTERS = {
    torch.float32: "*fp32",
    torch.float16: "*fp16",
    torch.bfloat16: "*bf16",
    torch.int32: "*i32",
    torch.int64: "*i64",
}


def record_launches():
    """Each distinct (kernel, what Triton specialises on, warps) of a few steps."""
    launches = {}

    def record(kernel, *arguments, grid, warmup, num_warps=4):
        kinds = tuple(map(specialisation, kernel.params, arguments))
        launches[kernel, kinds, num_warps] = None

    machine = Compiler(VOCABULARY).compile(GuidedDecodingParams(regex="a+"))
    with (
        patch.object(triton.JITFunction, "run", record),
        patch("guiderail.runtime.runtime._kernels_for", return_value="triton"),
    ):
        for resident in (False, True):
            runtime = Runtime(VOCABULARY, resident=resident)
            slots = [runtime.add(machine)]
            for dtype in (torch.float32, torch.float16, torch.bfloat16):
                runtime.apply(torch.zeros(1, VOCABULARY.size, dtype=dtype), slots)
            runtime.advance(slots, [97])
    return launches


def specialisation(parameter, value):
    """The type, and whether the value is known to be a multiple of 16."""
    if isinstance(value, torch.Tensor):
        return POINTERS[value.dtype], True
    if isinstance(value, float):
        return "fp32", False
    if parameter.do_not_specialize:
        return "i32", False
    return "constexpr" if value == 1 else "i32", value % 16 == 0


def main():
    for kernel, kinds, warps in record_launches():
        signature = {name: kind for name, (kind, _) in zip(kernel.arg_names, kinds, strict=True)}
        ones = {name: 1 for name, kind in signature.items() if kind == "constexpr"}
        aligned = {(i,): [["tt.divisibility", 16]] for i, (_, is_aligned) in enumerate(kinds) if is_aligned}
        for capability in (80, 90):
            source, target = ASTSource(kernel, signature, ones, aligned), GPUTarget("cuda", capability, 32)
            code = triton.compile(source, target, {"num_warps": warps}).asm
            report = {
                "kernel": kernel.__name__,
                "logits": signature.get("logits"),
                "capability": capability,
                "cubin": len(code["cubin"]),
                "has_wide_stores": "st.global.v4" in code["ptx"],
            }
            print(json.dumps(report), flush=True)


if __name__ == "__main__":
    main()
