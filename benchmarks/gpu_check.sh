#!/usr/bin/env bash
# Every check that needs a GPU. The card must be otherwise idle, with 60 GB or more.
set -u
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
"$python" -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "no GPU is visible")' || exit
status=0
"$python" -m pytest -q tests/torch_engine tests/run/test_budget.py || status=1
"$python" benchmarks/memory.py || status=1
"$python" benchmarks/memory.py --deterministic --steps 3 || status=1
exit $status
