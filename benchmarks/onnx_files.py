"""ONNX files in torch: their agreement with onnxruntime, and the cost of attacking them.

    python benchmarks/onnx_files.py agreement FILE_OR_FOLDER...
    python benchmarks/onnx_files.py verdicts DATA

The first runs each file on random inputs, and checks its gradient by central differences in
float64. The second attacks the networks in DATA/reference as modules, and as files that declare a
batch of one.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from tables import record
from torch import Tensor
from zoo_members import member

from toughen.core import evaluate
from toughen.core.models.onnx.declared import model_of
from toughen.core.models.onnx.network import Network
from toughen.core.models.onnx.ports import Ports
from toughen.core.models.onnx.runtime import session_of
from toughen.core.models.onnx.tokens import TokenTable

STEP = 1e-7
# The size of an axis that a file leaves open, unless it is a recording's, and the sample rate.
OPEN, RECORDING, RATE = 48, 576, 16_000


def random_feed(ports: Ports) -> dict[str, Tensor]:
    feed = {}
    for name, shape in ports.shapes.items():
        open_size = RECORDING if "sr" in ports.shapes else OPEN
        batch = 1 if name == "state" else 0
        sizes = [n or (1 if at == batch else open_size) for at, n in enumerate(shape)]
        dtype = getattr(torch, ports.types[name])
        if dtype.is_floating_point:
            feed[name] = torch.rand(sizes)
        elif name == ports.first:
            feed[name] = torch.randint(1, 20, sizes, dtype=dtype)
        else:
            feed[name] = torch.full(sizes, RATE if name == "sr" else 1, dtype=dtype)
    return feed


def errors(file: Path) -> tuple[float, float]:
    """The largest difference from onnxruntime, and the relative error of a gradient."""
    session = session_of(file)
    model, ports = model_of(session, weights=True), Ports(session.get_inputs())
    feed, first = random_feed(ports), ports.first
    expected = session.run(None, {name: x.numpy() for name, x in feed.items()})
    if ports.whole:
        table = TokenTable(model, first)
        feed, first = {table.output: table(feed[first]), **feed}, table.output
    network = Network(model, list(feed), [port.name for port in session.get_outputs()])
    pairs = zip(network(feed), expected, strict=True)
    difference = max(np.abs(ours.numpy() - theirs).max() for ours, theirs in pairs)

    network, x = network.double(), feed[first].double().requires_grad_()
    direction, weights = torch.randn_like(x), torch.randn(expected[0].shape, dtype=x.dtype)

    def score(inputs: Tensor) -> Tensor:
        return (
            network({first: inputs} | {k: v for k, v in feed.items() if k != first})[0] * weights
        ).sum()

    slope = (torch.autograd.grad(score(x), x)[0] * direction).sum()
    with torch.no_grad():
        measured = (score(x + STEP * direction) - score(x - STEP * direction)) / (2 * STEP)
    return float(difference), float((slope - measured).abs() / measured.abs().clamp_min(1e-12))


def agreement(paths: list[Path]) -> None:
    for path in paths:
        found = [errors(file) for file in (sorted(path.rglob("*.onnx")) or [path])]
        difference, gradient = (f"{max(column):.0e}" for column in zip(*found, strict=True))
        print(f"{path.name}: {len(found)} files, outputs within {difference}, gradients {gradient}")


def verdicts(data: Path) -> None:
    for name in ("wong-kolter", "mnist-cnn-a", "cifar-cnn-a", "mnist-trades"):
        model, test, threat = member(name, data)
        count = 100 if name == "mnist-trades" else 200
        samples = test.x[:count], test.y[:count]
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "model.onnx")
            torch.onnx.export(model, (samples[0][:1],), file, verbose=False)
            results, seconds = [], []
            for form in (model, file):
                began = time.process_time()
                results.append(evaluate(form, samples, threat, progress=False))
                seconds.append(time.process_time() - began)
        cells = {
            "Samples": len(samples[0]),
            "Robust as a module": results[0].robust.correct,
            "As ONNX": results[1].robust.correct,
            "Verdicts that differ": int((results[0].survived != results[1].survived).sum()),
            "CPU seconds as a module": f"{seconds[0]:.1f}",
            "CPU seconds as ONNX": f"{seconds[1]:.1f}",
        }
        record("onnx-verdicts", {"Network": f"`{name}`"}, cells)


if __name__ == "__main__":
    torch.manual_seed(0)
    command, *paths = sys.argv[1:]
    if command == "agreement":
        agreement(list(map(Path, paths)))
    else:
        verdicts(Path(paths[0]))
