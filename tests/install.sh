#!/usr/bin/env bash
# Installs the committed tree outside the checkout in each documented way, and runs `check`.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
git clone -q "$checkout" source
cp -r source/samples/photos .
"${PYTHON:-python3}" -m venv venv
export PATH="$scratch/venv/bin:$PATH"
pip install -q --upgrade pip

echo "== From a git URL"
pip install -q "git+file://$checkout"
dali-norm check photos
pip uninstall -q -y dali-norm

echo "== From a wheel, built with the nvcc from PyPI"
pip install -q --target toolkit 'cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]==13.0.*'
CUDACXX="$scratch/toolkit/nvidia/cu13/bin/nvcc" pip wheel -q --no-deps -w wheels ./source
pip install -q wheels/dali_norm-*.whl
dali-norm check photos
pip uninstall -q -y dali-norm

echo "== With no compiler"
pip install -q ./source -C wheel.cmake=false
dali-norm check photos --backend numba
dali-norm check photos --backend python
