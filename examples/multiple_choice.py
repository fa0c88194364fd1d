"""One answer to a multiple-choice question, and nothing else."""

from guiderail import LLM, MultipleChoiceLogitsProcessor, SamplingParams

QUESTION = """I get many calls during the day. What matters most when I buy a new phone?
1. Camera
2. Screen resolution
3. Operating system
4. Battery
Answer:"""

llm = LLM("HuggingFaceTB/SmolLM2-135M-Instruct")
# A small model knows the answer better than its number, so each label also gains its first word's logit.
choose = MultipleChoiceLogitsProcessor(llm.tokenizer, ["1", "2", "3", "4"], boost_first_words=2.0)
params = SamplingParams(temperature=0, logits_processors=[choose])
(result,) = llm.chat([{"role": "user", "content": QUESTION}], params)
print(result.outputs[0].text)
