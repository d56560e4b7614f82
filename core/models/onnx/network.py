"""An ONNX graph as a torch module."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .operators import quantised
from .program import Program, Runner
from .steps import Placement, Step, as_tensor

# Smaller arrays of whole numbers stay on the CPU, since they are mostly shapes.
FEW = 64
HALF_TYPES = (10, 16)


class Network(nn.Module):
    """Computes some values of a graph from others. Raises `Unsupported` if it can't.

    Its parameters are the floats that the file stores, but for those that only set a shape, a
    bound or a scale. They are the file's, so the state dict leaves them out unless it `learns`.

    Attributes:
        rounds: Whether the file computes in half precision or with quantised values, as this
            module doesn't.
        quantises_batch: Whether the file finds one scale for a whole batch, so that each sample's
            answer depends on the others.
    """

    def __init__(self, model: Any, given: Sequence[str], wanted: Sequence[str]) -> None:
        super().__init__()
        if model.functions:
            from onnx.inliner import inline_local_functions

            model = inline_local_functions(model)
        opset = max(
            (o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), default=1
        )
        self.program = program = Program(model.graph, given, wanted, opset)
        self.rounds = _has_halves(model.graph) or any(map(_is_quantised, program.steps))
        self.quantises_batch = any("Dynamic" in step.operator for step in program.steps)
        stored, settings, program.stored = program.stored, program.settings(), {}
        weights = {name for name, array in stored.items() if array.dtype.kind == "f"} - settings
        constants = program.fold({name: stored[name] for name in stored.keys() - weights})
        self.learns = False
        self.attributes, self.constants = dict[str, str](), dict[str, Any]()
        for name in filter(weights.__contains__, stored):
            weight = nn.Parameter(torch.from_numpy(stored[name]), requires_grad=False)
            self.register_parameter(self._attribute(name), weight)
        for name, value in sorted(constants.items()):
            if isinstance(value, np.ndarray) and value.size > FEW and name not in settings:
                self.register_buffer(self._attribute(name), torch.from_numpy(value), False)
            else:
                self.constants[name] = value

    def weights(self) -> dict[str, nn.Parameter]:
        """By the name of the initializer, or of the Constant node's output, that each came from."""
        own = dict(self.named_parameters())
        return {name: own[key] for name, key in self.attributes.items() if key in own}

    def forward(self, given: Mapping[str, Tensor], runner: Runner = Step.run) -> list[Any]:
        """A value that is an ONNX sequence comes as a list."""
        first = next(iter(given.values()))
        floats = (x.dtype for x in (*given.values(), *self.parameters()) if x.is_floating_point())
        place = Placement(first.device, next(floats, torch.float32))
        held = {name: getattr(self, key) for name, key in self.attributes.items()}
        found = self.program.run(self.constants | held | dict(given), place, runner)
        return [as_tensor(v, place) if isinstance(v, np.ndarray) else v for v in found]

    def _attribute(self, name: str) -> str:
        self.attributes[name] = re.sub(
            r"\W", "_", f"w{len(self.attributes)}_{name}", flags=re.ASCII
        )
        return self.attributes[name]

    def _save_to_state_dict(self, *arguments: Any) -> None:
        if self.learns:
            super()._save_to_state_dict(*arguments)

    def _load_from_state_dict(self, *arguments: Any) -> None:
        if self.learns:
            super()._load_from_state_dict(*arguments)


def _is_quantised(step: Any) -> bool:
    """Weights that are merely stored in few bits are computed with as floats."""
    return step.operator in quantised.OPERATORS and step.operator != "DequantizeLinear"


def _has_halves(graph: Any) -> bool:
    types = [tensor.data_type for tensor in graph.initializer]
    types += [value.type.tensor_type.elem_type for value in graph.input]
    types += [a.i for node in graph.node for a in node.attribute if a.name == "to"]
    return not set(HALF_TYPES).isdisjoint(types)
