#!/usr/bin/env bash
# All that only a GPU can show, on generated data. It stops within ten minutes.
#   pip install ".[dev,bench]" && pip install --no-deps torchattacks
set -uo pipefail
cd "$(dirname "$0")/.."

failed=0
timeout 150 python benchmarks/paper_step.py || failed=1
timeout 150 python -m pytest -q -k cuda tests/test_cuda.py tests/core/evaluation/test_pitfalls.py || failed=1
timeout 170 python benchmarks/training.py --paper --no-memory --rounds 2 --also graph=true || failed=1
timeout 120 python benchmarks/gpu.py || failed=1
exit "$failed"
