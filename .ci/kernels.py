"""Compile the kernels that nearly every test needs, by using them. The rest compile at their first call."""

import torch

from guiderail import Compiler, GuidedDecodingParams, Runtime, Vocabulary
from guiderail.fsm.tables import build
from guiderail.runtime.bitmasks import Bitmasks
from guiderail.runtime.slots import SlotTable

vocabulary = Vocabulary([*(bytes([byte]) for byte in range(256)), None], [256])
compiler, runtime = Compiler(vocabulary), Runtime(vocabulary)
schema = {"type": "object", "properties": {"a": {"type": "string", "pattern": "a", "maxLength": 9}}}
for params in (GuidedDecodingParams(json=schema), GuidedDecodingParams(grammar='start: "{" start? "}"')):
    slot = runtime.add(compiler.compile(params), max_tokens=9)
    runtime.apply(torch.zeros(1, vocabulary.size), [slot])
    runtime.advance([slot], b"{")
    runtime.forced_tokens(slot)
    runtime.draft_tokens(slot)
Bitmasks(SlotTable(), torch.zeros(1, 9, dtype=torch.int32).numpy())
build.load_kernels()
