#!/usr/bin/env bash
# install.sh VENV: the official SGLang wheel, made to run on a CPU for tests (2 GB).
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
"${PYTHON:-python3}" -m venv "$1"
. "$1/bin/activate"
pip install --quiet --requirement "$here/requirements.txt"
pip install --quiet --no-deps sglang==1.0.1 torchvision==0.28.0
packages=$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
cp "$here/sgl_kernel.py" "$packages"
# SGLang imports torchvision, and this module of it needs operators that load only beside a CUDA build of torch.
: >"$packages/torchvision/_meta_registrations.py"
