#!/usr/bin/env bash
set -euo pipefail
"${PYTHON:-python3}" -m venv "$1"
. "$1/bin/activate"
pip install --quiet --no-compile torch==2.13.0
pip install --quiet --no-compile --no-deps sglang==1.0.1 torchvision==0.28.0
pip install --quiet --no-compile torch==2.13.0 numba==0.65.0 triton==3.9.0 transformers==5.19.0 tokenizers==0.23.2 xgrammar==0.2.9 apache-tvm-ffi==0.1.11 openai==2.8.0 \
 aiohttp fastapi uvicorn uvloop msgspec pyzmq psutil setproctitle pybase64 pillow dill easydict nvidia-ml-py watchfiles partial_json_parser python-multipart requests einops compressed-tensors==0.18.0 gguf sentencepiece==0.2.1 tiktoken prometheus-client blake3 xxhash zstandard 'meteorjson<4' openai-harmony==0.0.4 jsonschema pytest
