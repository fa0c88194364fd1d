"""Three processors at once: keep to the source's words, be brief, and add references."""

from guiderail import (
    LLM,
    CiteFromPromptLogitsProcessor,
    ForceLastPhraseLogitsProcessor,
    GenLengthLogitsProcessor,
    SamplingParams,
)

QUESTION = """From the Field Guide, page 12: Pandas live in the mountains of China and eat bamboo.

What do pandas eat?"""

llm = LLM("HuggingFaceTB/SmolLM2-135M-Instruct")
processors = [
    CiteFromPromptLogitsProcessor(llm.tokenizer, boost_factor=1.0),
    GenLengthLogitsProcessor(llm.tokenizer, boost_factor=1.0, complete_sentences=True),
    ForceLastPhraseLogitsProcessor("\n\nReferences:", llm.tokenizer),
]
params = SamplingParams(temperature=0, max_tokens=60, logits_processors=processors)
(result,) = llm.chat([{"role": "user", "content": QUESTION}], params)
print(result.outputs[0].text)
