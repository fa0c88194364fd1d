"""The three likeliest dates that a beam search finds, each with its log-probability."""

from guiderail import LLM, BeamSearchParams, GuidedDecodingParams

date = GuidedDecodingParams(regex=r" (June|July|August) [12]?[0-9], 19[0-9]{2}")

llm = LLM("HuggingFaceTB/SmolLM2-135M-Instruct")
params = BeamSearchParams(beam_width=3, max_tokens=16, guided_decoding=date)
(result,) = llm.beam_search("Apollo 11 landed on the Moon on", params)
for beam in result.sequences:
    print(f"{beam.cumulative_logprob:.2f}{beam.text}")
