"""Test-only: lets the official (CUDA) vLLM wheel run a small Llama-style model on a CPU.

That wheel lacks vLLM's compiled CPU kernels. This supplies plain causal paged attention
in PyTorch. Scheduler, model runner, sampler and server stay vLLM's own.
"""

import os

import torch

_WIDE = 1 << 14
_keep = []


def _store(key, value, key_cache, value_cache, slots, *args, **kwargs):
    size = key_cache.shape[2]
    rows = (slots >= 0).nonzero().squeeze(1)
    block, offset = slots[rows] // size, slots[rows] % size
    key_cache[block, :, offset] = key[rows]
    value_cache[block, :, offset] = value[rows]


def _attend(
    *,
    query,
    key_cache,
    value_cache,
    output,
    query_start_loc,
    seq_lens,
    scale,
    block_table,
    causal,
    alibi_slopes,
    sliding_window,
    softcap,
    **kwargs,
):
    if not causal or alibi_slopes is not None or sliding_window != -1 or softcap:
        raise NotImplementedError("the shim has only plain causal attention")
    size, starts = key_cache.shape[2], query_start_loc.tolist()
    for i, length in enumerate(seq_lens.tolist()):
        lo, hi = starts[i], starts[i + 1]
        if lo == hi:
            continue
        blocks = block_table[i, : -(-length // size)].long()
        k, v = (c[blocks].transpose(0, 1).flatten(1, 2)[:, :length] for c in (key_cache, value_cache))
        visible = torch.ones(hi - lo, length, dtype=torch.bool).tril(length - (hi - lo))
        out = torch.nn.functional.scaled_dot_product_attention(
            query[lo:hi].transpose(0, 1), k, v, attn_mask=visible, scale=scale, enable_gqa=True
        )
        output[lo:hi] = out.transpose(0, 1)


class _OneBlock:
    """Launch a sampling kernel once per row; the interpreter's cost is per block."""

    def __init__(self, kernel):
        self.kernel = kernel

    def __getitem__(self, grid):
        def launch(argmax, stride, maxima, *args, BLOCK_SIZE, **kwargs):
            argmax.zero_()
            maxima.fill_(float("-inf"))
            size = 1 << (grid[1] * BLOCK_SIZE - 1).bit_length()
            self.kernel[grid[0], 1](argmax, stride, maxima, *args, BLOCK_SIZE=size, **kwargs)

        return launch


class _WideBlock:
    """The same for a kernel that loops over its row."""

    def __init__(self, kernel):
        self.kernel = kernel

    def __getitem__(self, grid):
        return lambda *args, **kwargs: self.kernel[grid](*args, **kwargs | {"BLOCK_SIZE": _WIDE})


def register():
    if _keep or os.environ.get("VLLM_TARGET_DEVICE") != "cpu":
        return
    lib = torch.library.Library("_C", "FRAGMENT")
    _keep.append(lib)
    lib.define("init_cpu_memory_env(int[] nodes) -> ()")
    lib.impl("init_cpu_memory_env", lambda nodes: None, "CompositeExplicitAutograd")

    from vllm import _cpu_ops as ops

    ops.cpu_attn_get_scheduler_metadata = lambda **kwargs: None
    ops.cpu_attn_reshape_and_cache = _store
    ops.cpu_attention_with_kv_cache = _attend

    # Triton's interpreter can widen a boolean mask to integers, then refuse it.
    from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

    def with_bool_mask(plain, at):
        def call(self, *args, **kwargs):
            mask = TensorHandle(args[at].data.astype(bool), args[at].dtype)
            return plain(self, *args[:at], mask, *args[at + 1 :], **kwargs)

        return call

    InterpreterBuilder.create_masked_load = with_bool_mask(InterpreterBuilder.create_masked_load, 1)
    InterpreterBuilder.create_masked_store = with_bool_mask(InterpreterBuilder.create_masked_store, 2)

    from vllm.platforms import cpu
    from vllm.v1.worker.gpu.sample import gumbel, logprob
    from vllm.v1.worker.gpu.spec_decode import rejection_sampler_utils as rejection

    gumbel._gumbel_sample_kernel = _OneBlock(gumbel._gumbel_sample_kernel)
    rejection._resample_kernel = _OneBlock(rejection._resample_kernel)
    logprob._topk_log_softmax_kernel = _WideBlock(logprob._topk_log_softmax_kernel)
    masking = "vllm.v1.worker.gpu.structured_outputs._apply_grammar_bitmask_kernel"
    cpu._TRITON_CPU_KERNEL_HEURISTICS[masking]["BLOCK_SIZE"] = _WIDE

    # The top-k/top-p kernel does not run in the interpreter; select vLLM's own PyTorch version.
    from vllm.v1.sample.ops import topk_topp_sampler

    topk_topp_sampler.HAS_TRITON = False

    # On a CPU vLLM switches off async scheduling, which is the default on a GPU.
    update = cpu.CpuPlatform.check_and_update_config

    def keep_async(config):
        update(config)
        if os.environ.get("CPUSHIM_ASYNC_SCHEDULING") == "1":
            config.scheduler_config.async_scheduling = True

    cpu.CpuPlatform.check_and_update_config = staticmethod(keep_async)
