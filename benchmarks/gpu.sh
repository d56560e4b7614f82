#!/usr/bin/env bash
# The CUDA tests, then the papers' networks beside the peers. It stops after ten minutes.
set -uo pipefail
cd "$(dirname "$0")/.."

timeout 200 python -m pytest -q -k cuda tests/test_cuda.py tests/core/evaluation/test_pitfalls.py
tests=$?
timeout 390 python benchmarks/training.py --paper --no-memory && exit "$tests"
