#!/bin/sh
# Install torch's CPU build: PyPI's Linux wheel brings several GB of CUDA.
# Usage: install-torch.sh PYTHON CONSTRAINTS
"$1" -m pip install --quiet --no-deps --retries 0 --timeout 15 --constraint "$2" \
    --index-url https://download.pytorch.org/whl/cpu torch 2>/dev/null ||
    echo "PyTorch's CPU index is out of reach; taking torch from the default index"
"$1" -m pip install --quiet --constraint "$2" torch
