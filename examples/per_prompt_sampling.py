"""One batch in which every prompt has its own sampling and its own constraint."""

from guiderail import LLM, GuidedDecodingParams, SamplingParams

year = GuidedDecodingParams(regex=r" [12][0-9]{3}")
colour = GuidedDecodingParams(choice=[" red", " green", " blue"])
requests = {
    "The Second World War ended in": SamplingParams(temperature=0, guided_decoding=year),
    "On a clear day the sky is": SamplingParams(temperature=0.3, seed=0, guided_decoding=colour),
    "My favourite food is": SamplingParams(n=2, temperature=0.9, top_p=0.9, seed=0, stop=[".", "\n"]),
}

llm = LLM("HuggingFaceTB/SmolLM2-135M-Instruct")
for result in llm.generate(list(requests), list(requests.values())):
    for output in result.outputs:
        print(result.prompt + output.text)
