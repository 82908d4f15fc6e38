#!/usr/bin/env bash
# Creates a virtual environment, and installs w2c into it from this checkout.
# Usage: scripts/setup.sh [FOLDER [EXTRAS]], as in: scripts/setup.sh .venv dev,operon
set -euo pipefail
cd "$(dirname "$0")/.."
venv=${1:-.venv}
torch=2.13.0
python=${PYTHON:-python3}

# The version is requires-python in pyproject.toml.
is_supported() { "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; }
refuse() { echo "w2c needs Python 3.11 or later. $1" >&2; exit 2; }

if [ ! -e "$venv/bin/python" ] && [ ! -L "$venv/bin/python" ]; then
    is_supported "$python" || refuse "$python is older, or is missing. Name one, as in PYTHON=python3.12."
    "$python" -m venv "$venv"
elif ! is_supported "$venv/bin/python"; then
    refuse "$venv was made by an older version, or by one that is gone. Delete it, and run this again with PYTHON=python3.12, say."
fi
install() { "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@"; }

# On Linux the default build of PyTorch brings several GB of CUDA, so a machine without a GPU asks for the CPU build.
# A torch that is already there stays, whatever its build.
has_torch() { "$venv/bin/python" -c 'import importlib.util as u, sys; sys.exit(not u.find_spec("torch"))'; }
if [ "$(uname -s)" = Linux ] && ! has_torch && ! nvidia-smi -L >/dev/null 2>&1; then
    install "torch==$torch+cpu" 2>/dev/null || install "torch==$torch" --index-url https://download.pytorch.org/whl/cpu
fi
install --editable ".${2:+[$2]}"
