"""A short thought, then one call of a tool, with arguments that fit its schema."""

import json

from guiderail import LLM, SamplingParams, call_tools, think_then


def tool(name, description, **properties):
    parameters = {"properties": properties, "required": list(properties), "additionalProperties": False}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


TOOLS = [
    tool("get_weather", "Today's weather in a city", city={"type": "string", "maxLength": 30}),
    tool("set_timer", "Ring after some minutes", minutes={"type": "integer", "minimum": 1, "maximum": 600}),
]

llm = LLM("HuggingFaceTB/SmolLM2-135M-Instruct")
constraint = think_then(call_tools(TOOLS, parallel=False), max_tokens=16)
messages = [
    {"role": "system", "content": f"Answer by calling one of these tools: {json.dumps(TOOLS)}"},
    {"role": "user", "content": "What is the weather in Paris?"},
]
(result,) = llm.chat(messages, SamplingParams(temperature=0, max_tokens=96, guided_decoding=constraint))
print(result.outputs[0].text)
