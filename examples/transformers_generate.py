"""A constraint inside transformers' own `generate`."""

from transformers import AutoModelForCausalLM, AutoTokenizer

from guiderail import GuidedDecodingParams
from guiderail.integrations.transformers import LogitsProcessor

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"

tokenizer = AutoTokenizer.from_pretrained(NAME)
model = AutoModelForCausalLM.from_pretrained(NAME)
address = GuidedDecodingParams(regex=r" [0-9]{1,3}(\.[0-9]{1,3}){3}")
processor = LogitsProcessor(tokenizer, address, max_tokens=20)

inputs = tokenizer("The IP address of localhost is", return_tensors="pt")
output = model.generate(**inputs, logits_processor=[processor], max_new_tokens=20)
print(tokenizer.decode(output[0], skip_special_tokens=True))
