"""A shorter answer that still ends with a whole sentence: EOS gains weight as the text grows."""

from guiderail import LLM, GenLengthLogitsProcessor, SamplingParams

llm = LLM("HuggingFaceTB/SmolLM2-135M-Instruct")
shorter = GenLengthLogitsProcessor(llm.tokenizer, boost_factor=1.0, complete_sentences=True)
params = SamplingParams(temperature=0, max_tokens=200, logits_processors=[shorter])
(result,) = llm.chat([{"role": "user", "content": "Tell me about the red fox."}], params)
print(result.outputs[0].text)
