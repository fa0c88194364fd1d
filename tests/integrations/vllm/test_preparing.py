"""A new constraint holds up only the requests that bring it."""

import asyncio
import threading
from types import SimpleNamespace

import pytest
from vllm import SamplingParams
from vllm.config import StructuredOutputsConfig
from vllm.exceptions import VLLMValidationError
from vllm.sampling_params import StructuredOutputsParams

from guiderail import Vocabulary
from guiderail.integrations.vllm import admission
from guiderail.integrations.vllm.host import Host

VOCABULARY = Vocabulary([None, b"a", b"b"], eos_token_ids=[0])


class SlowHost(Host):
    """It compiles the regex "a" only once it is let go."""

    def __init__(self):
        super().__init__(VOCABULARY, None)
        self.let_go, self.compiled = threading.Event(), []

    def compile(self, spec, machine_name):
        self.compiled.append(spec.guided.regex)
        assert spec.guided.regex != "a" or self.let_go.wait(600)
        return super().compile(spec, machine_name)


def test_other_clients_are_served_while_a_constraint_compiles_once():
    host, admitted = SlowHost(), []
    config = SimpleNamespace(structured_outputs_config=StructuredOutputsConfig())
    inputs = SimpleNamespace(
        vllm_config=config, guiderail_host=host, guiderail=admission.FrontEnd(host, config)
    )

    async def add_request(engine, request_id, prompt, params):
        admitted.append(request_id)

    def send(request_id, regex):
        params = SamplingParams(structured_outputs=StructuredOutputsParams(regex=regex))
        engine = SimpleNamespace(input_processor=inputs)
        return asyncio.create_task(admission.compile_first(add_request, engine, request_id, "", params))

    async def serve():
        gone, waiting = send("gone", "a"), send("waiting", "a")
        try:
            await send("quick", "b")
            with pytest.raises(VLLMValidationError, match="guiderail: "):
                await send("bad", "(")
            gone.cancel()  # its client has hung up
            await asyncio.sleep(0)
        finally:
            host.let_go.set()
        await waiting

    asyncio.run(serve())
    assert admitted == ["quick", "waiting"]
    assert host.compiled.count("a") == 1
