#!/usr/bin/env bash
# install.sh VENV: the official vLLM wheel, made to run on a CPU for tests (3.4 GB).
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
root=$here/../../../..
"${PYTHON:-python3}" -m venv "$1"
. "$1/bin/activate"
pip install --quiet --upgrade pip
pip install --quiet --constraint "$root/constraints.txt" torch
pip install --quiet --no-deps vllm==0.35.0
python - >"$1/vllm-requirements.txt" <<'PY'
import importlib.metadata, re
gpu_only = "torch|pynv|flashinfer|tilelang|nvidia|nvtx|fastsafe|instantt|quack|tokenspeed|humming"
for requirement in importlib.metadata.requires("vllm"):
    if "extra ==" not in requirement and not re.match(gpu_only, requirement, re.I):
        print(requirement)
PY
# The shim is built from a copy, which keeps its build files out of the source tree.
rm -rf "$1/shim" && cp -r "$here" "$1/shim"
pip install --quiet --constraint "$root/constraints.txt" --requirement "$1/vllm-requirements.txt" \
    torch triton==3.9.0 cohere-melody jsonschema pytest "$1/shim"
