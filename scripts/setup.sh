#!/usr/bin/env bash
# Creates a virtual environment, and installs w2c into it from this checkout.
# Usage: scripts/setup.sh [FOLDER [EXTRAS]], as in: scripts/setup.sh .venv dev,operon
set -euo pipefail
cd "$(dirname "$0")/.."
venv=${1:-.venv}
torch=2.13.0

[ -x "$venv/bin/python" ] || "${PYTHON:-python3}" -m venv "$venv"
install() { "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@"; }

# On Linux the default build of PyTorch brings several GB of CUDA, so a machine without a GPU asks for the CPU build.
if [ "$(uname -s)" = Linux ] && ! nvidia-smi -L >/dev/null 2>&1; then
    install "torch==$torch+cpu" 2>/dev/null || install "torch==$torch" --index-url https://download.pytorch.org/whl/cpu
fi
install --editable ".${2:+[$2]}"
