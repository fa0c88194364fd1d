"""Running a real server on 127.0.0.1, for the `openai` client."""

import os
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
import openai

PATIENCE = 1200  # seconds; a loaded machine is slow, and a dead server is noticed at once


class Server:
    def __init__(self, log):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url, self.log = f"http://127.0.0.1:{self.port}", log
        limits = httpx.Limits(max_keepalive_connections=0)  # the server may close an idle one as it is reused
        self.http = httpx.Client(base_url=self.url, timeout=PATIENCE, limits=limits, trust_env=False)
        self.client = openai.OpenAI(
            base_url=f"{self.url}/v1", api_key="none", max_retries=0, http_client=self.http
        )

    def is_healthy(self):
        with suppress(httpx.TransportError):
            return self.http.get("/health").status_code == 200
        return False

    @contextmanager
    def running(self, command, **variables):
        """The command gets a host and a port, and none of the caller's GUIDERAIL variables."""
        command = [*command, "--host", "127.0.0.1", "--port", str(self.port)]
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("GUIDERAIL")}
        with self.log.open("w") as output:
            process = subprocess.Popen(
                command, stdout=output, stderr=output, env=inherited | variables, start_new_session=True
            )
        try:
            deadline = time.monotonic() + PATIENCE
            while not self.is_healthy():
                assert process.poll() is None and time.monotonic() < deadline, self.log.read_text()  # noqa: PT018
                time.sleep(1)
            yield self
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(30)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def as_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


def at_once(*calls):
    """Each call's result, or the 400 that it got."""

    def attempt(call):
        try:
            return call()
        except openai.BadRequestError as error:
            return error

    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(attempt, calls))
