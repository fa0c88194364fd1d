"""A person as JSON. The text is complete and valid even when the token limit is tight."""

import json
from pathlib import Path

from guiderail import LLM, GuidedDecodingParams, SamplingParams

schema = json.loads(Path(__file__).with_name("person.schema.json").read_text(encoding="utf-8"))

llm = LLM("HuggingFaceTB/SmolLM2-135M-Instruct")
params = SamplingParams(temperature=0, max_tokens=80, guided_decoding=GuidedDecodingParams(json=schema))
question = "Describe Ada Lovelace, the mathematician born in London in 1815, as JSON."
(result,) = llm.chat([{"role": "user", "content": question}], params)
print(result.outputs[0].text)
