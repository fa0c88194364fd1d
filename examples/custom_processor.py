"""A processor of your own, which edits the logits in place. This one bans a letter."""

from guiderail import LLM, LogitsProcessor, SamplingParams


class WithoutLetter(LogitsProcessor):
    def __init__(self, tokenizer, letter):
        texts = tokenizer.batch_decode([[token] for token in range(len(tokenizer))], skip_special_tokens=True)
        self.banned = [token for token, text in enumerate(texts) if letter in text.lower()]

    def __call__(self, req_id, logits, token_ids, stream_ptr, client_id):
        logits[..., self.banned] = float("-inf")


llm = LLM("HuggingFaceTB/SmolLM2-135M-Instruct")
params = SamplingParams(temperature=0, max_tokens=20, logits_processor=WithoutLetter(llm.tokenizer, "e"))
(result,) = llm.chat([{"role": "user", "content": "Describe a cat in one sentence."}], params)
print(result.outputs[0].text)
