"""Trains the weights of an ONNX file in torch, and writes them into a copy of it."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from ...runtime.patching import Settings, changed
from .model import onnx_in
from .network import Network
from .operators import quantised

CONVOLUTIONS = ("Conv", "FusedConv")
PRODUCTS = (*CONVOLUTIONS, "ConvTranspose", "Gemm", "FusedGemm", "MatMul", "FusedMatMul", "Einsum")
NORMS = ("Layer", "SkipLayer", "Instance", "Group", "RMS", "Batch")
# By operator, the inputs that a layer learns. Any other float is a statistic or a constant.
LEARNT = {
    **dict.fromkeys(PRODUCTS, slice(0, 3)),
    **dict.fromkeys(("LSTM", "GRU", "RNN"), slice(1, 4)),
    **dict.fromkeys((f"{kind}Normalization" for kind in NORMS), slice(1, 3)),
    **dict.fromkeys(("PRelu", "Attention", "BiasGelu", "FastGelu"), slice(1, 3)),
}
CARRYING = ("Identity", "Cast", "Transpose", "Reshape", "Squeeze", "Unsqueeze", "Slice", "Concat")


def layer_weights(network: Network) -> dict[str, nn.Parameter]:
    """By their names in the file, the weights and the biases of its layers."""
    steps, found = network.program.steps, set[str]()
    products = {name for step in steps if step.operator in PRODUCTS for name in step.outputs}
    for step in reversed(steps):
        adds_bias = step.operator == "Add" and not products.isdisjoint(step.inputs)
        if step.operator in LEARNT:
            found.update(step.inputs[LEARNT[step.operator]])
        elif adds_bias or (step.operator in CARRYING and not found.isdisjoint(step.outputs)):
            found.update(step.inputs)
    return {name: w for name, w in network.weights().items() if name in found and w.ndim}


def filters_in(model: nn.Module) -> Iterator[Tensor]:
    """Those of the ungrouped convolutions in the model's ONNX files."""
    for network in (found.network for found in onnx_in(model)):
        weights = network.weights()
        for step in (s for s in network.program.steps if s.operator in CONVOLUTIONS):
            is_whole = getattr(step, "settings", {}).get("group", 1) == 1
            if is_whole and step.inputs[1] in weights:
                yield weights[step.inputs[1]]


def why_untrainable(model: nn.Module) -> str | None:
    for network in (found.network for found in onnx_in(model)):
        if any(step.operator in quantised.OPERATORS for step in network.program.steps):
            return "it is quantised. Harden the file that it was made from, and quantise that again"
        if not layer_weights(network):
            return "its graph has no layer with weights to train"
    return None


def learning(model: nn.Module) -> AbstractContextManager[None]:
    """For a block in which the model's ONNX files run in torch alone, and their layers learn."""
    settings: Settings = []
    for found in onnx_in(model):
        settings += [(found, "in_torch", True), (found.network, "learns", True)]
        settings += [(w, "requires_grad", True) for w in layer_weights(found.network).values()]
    return changed(settings)


def write_weights(source: Path, weights: Mapping[str, Tensor], folder: Path) -> None:
    """Copy the file, and any beside it that hold its weights, with these weights in their place."""
    import onnx
    from onnx.external_data_helper import ExternalDataInfo, uses_external_data

    model = onnx.load(source, load_external_data=False)
    for name, tensor in _stored(model.graph):
        place = ExternalDataInfo(tensor) if uses_external_data(tensor) else None
        if place and not (copy := folder / place.location).exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source.parent / place.location, copy)
        if name not in weights:
            continue
        kind = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        values = np.ascontiguousarray(weights[name].detach().cpu().numpy(), kind).tobytes()
        if place:
            with (folder / place.location).open("r+b") as file:
                file.seek(place.offset or 0)
                file.write(values)
        else:
            for field in ("float_data", "double_data", "int32_data"):
                tensor.ClearField(field)
            tensor.raw_data = values
    (folder / source.name).write_bytes(model.SerializeToString())


def _stored(graph: Any) -> Iterator[tuple[str, Any]]:
    """Each initializer and each node's tensor, in the graphs inside it too."""
    yield from ((tensor.name, tensor) for tensor in graph.initializer)
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield node.output[0], attribute.t
            elif attribute.HasField("g"):
                yield from _stored(attribute.g)
