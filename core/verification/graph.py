"""Turns a model's exported graph into a network of nodes."""

import operator
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.export.graph_signature import InputKind, OutputKind

from ..batch import Batch
from ..errors import ToughenError
from ..models.devices import device_of
from ..models.onnx.network import Network
from ..models.own_precision import OwnPrecision
from ..runtime.precision import Float32Flags, ProductErrors
from ..task import is_classification
from ..tasks.views import plain
from .algebra import finite
from .calls import Call, NoRule, by_name
from .exporting import exported
from .journal import digest
from .network import NodeGraph
from .nodes import SERIALS, Cast, Input, Node
from .rounding import FLOAT32, Arithmetic, as_stored
from .rules import (
    AND,
    ARITHMETIC,
    CLAMPS,
    COMPARISONS,
    CONVOLUTIONS,
    FILLS,
    FUSED,
    MOVES,
    ONE_TO_ONE,
    OR,
    RESHAPES,
    RULES,
    TAKE_FLAGS,
)

# A sample's mask and extras, by name.
Others = dict[str, Tensor]

FLOATS = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
# Endings that keep the order of the classes, from the last operator back. A sigmoid does so only
# on a lone score: several may round to 1, and so tie.
SQUASHING = (["softmax"], ["log_softmax"], ["log", "softmax"], ["exp", "log_softmax"])


def others_of(batch: Batch) -> Others:
    """With an axis of one after the first, so that each row is a batch of one sample."""
    given = {**batch.extras, **({} if batch.mask is None else {"mask": batch.mask})}
    return {name: tensor.unsqueeze(1) for name, tensor in given.items()}


def signature(batch: Batch) -> tuple[Any, ...]:
    """Batches that agree in this share a graph."""
    tensors = {"": batch.x, **others_of(batch)}
    return tuple((name, t.shape[1:], t.dtype, t.device) for name, t in tensors.items())


def weights_of(model: nn.Module) -> dict[str, Tensor]:
    named = (
        model.named_parameters(remove_duplicate=False),
        model.named_buffers(remove_duplicate=False),
    )
    return {name: tensor for pairs in named for name, tensor in pairs}


class Graph:
    """What a model in eval mode computes on one sample, shaped like those of `batch`.

    Its output is the model's scores before a last softmax, or a lone score before its sigmoid,
    unless the graph is to be `whole`. That is the model as a plain call runs it now.

    Attributes:
        squashing: The operators that were left off, from the last back.
        width: The number of scores.
        products: How far the device shortens the operands of float32 products.
        in_runtime: Whether onnxruntime gives the model's answers.
    """

    def __init__(self, model: nn.Module, batch: Batch, whole: bool = False) -> None:
        flags = Float32Flags.current() if whole else None
        flags = model.flags if isinstance(model, OwnPrecision) else flags
        self.products = flags.errors(batch.x.device) if flags else ProductErrors()
        self.in_runtime = any(isinstance(module, Network) for module in model.modules())
        self.model_device = device_of(model) or batch.x.device
        sample = batch[:1].to(self.model_device).map(lambda tensor: tensor.detach().clone())
        others = {name: rows[0] for name, rows in others_of(sample).items()}
        program = exported(model, sample.x, others)
        specs, placeholders = program.graph_signature, program.graph.find_nodes(op="placeholder")
        if any(spec.kind == OutputKind.BUFFER_MUTATION for spec in specs.output_specs):
            raise ToughenError(
                "The model changes its buffers even in eval mode, so it is no fixed function that "
                "could be bounded. Update them only while `self.training` is true."
            )
        kinds = list(zip(placeholders, specs.input_specs, strict=True))
        self.input, *given = (node for node, spec in kinds if spec.kind == InputKind.USER_INPUT)
        self.given = dict(zip(given, others_of(sample), strict=True))
        self.weights: dict[fx.Node, str] = {}
        self.constants: dict[fx.Node, Any] = {}
        for node, spec in kinds:
            if spec.kind in (InputKind.PARAMETER, InputKind.BUFFER):
                self.weights[node] = spec.target.removeprefix("model.")
            elif spec.kind != InputKind.USER_INPUT:
                self.constants[node] = program.constants[spec.target].detach()
        output = program.graph.output_node().args[0][-1]
        self.width, self.device = int(output.meta["val"].numel()), batch.x.device
        if is_classification(batch.task) and not whole:
            self.output, self.squashing = _unsquashed(output, self.width)
        else:  # Each output stands alone, so only a sigmoid may go, where logits are wanted.
            wanted = not whole and plain(batch).task.takes_logits
            self.output, self.squashing = _unsquashed(output, 1) if wanted else (output, [])
        needed = {self.output}
        for node in reversed(program.graph.nodes):
            needed.update(node.all_input_nodes if node in needed else ())
        self.steps = [n for n in program.graph.nodes if n in needed and n.op != "placeholder"]
        with torch.no_grad():
            dtype = torch.promote_types(batch.x.dtype, torch.float32)
            self.network(weights_of(model), others, dtype)  # Refuses what has no rule.

    def network(
        self, weights: Mapping[str, Tensor], others: Others, dtype: torch.dtype
    ) -> NodeGraph:
        """The nodes for one sample, which compute in `dtype`. Gradients reach the weights."""
        values: dict[fx.Node, Any] = {self.input: Input([], self.input.meta["val"].shape)}
        values |= {node: weights[name] for node, name in self.weights.items()} | self.constants
        values |= {node: others[name].to(self.model_device) for node, name in self.given.items()}
        for step in self.steps:
            try:
                values[step] = self._lowered(step, values, dtype)
            except NoRule as error:
                raise _refusal(step, str(error)) from None
        if not isinstance(values[self.output], Node):
            raise ToughenError(
                "In the model's exported graph, the output doesn't depend on the input. If it "
                "leaves torch on the way, it can't be bounded; attack it with the suite fast."
            )
        return NodeGraph(values[self.output])

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that it computes with, but for the weights."""
        steps = [(step.format_node(), step.meta.get("val")) for step in self.steps]
        return digest((steps, self.products, self.in_runtime), self.constants.values())

    def _lowered(self, step: fx.Node, values: Mapping[fx.Node, Any], dtype: torch.dtype) -> Any:
        target: Any = step.target
        given: Any = fx.map_arg((step.args, step.kwargs), values.__getitem__)
        args, kwargs = given
        if target is operator.getitem:
            results, at = args
            if at >= len(results):
                raise _refusal(step.all_input_nodes[0], "whose indices are used")
            return results[at]
        if not isinstance(target, torch._ops.OpOverload) or target.namespace != "aten":
            raise NoRule
        if not any(isinstance(values[source], Node) for source in step.all_input_nodes):
            if torch.Tag.nondeterministic_seeded in target.tags or "empty" in target._opname:
                raise NoRule("whose result is random")
            # In the model's own precision, since that is how the model finds them.
            return target(*args, **kwargs)
        example = step.meta["val"]
        results = example if isinstance(example, list | tuple) else [example]
        if target._opname not in RULES:
            raise NoRule
        name, own = target._opname, _type_of(step, results[0].dtype, values)

        first = next(SERIALS)

        def operand(source: fx.Node) -> Any:
            value = values[source]
            narrowed = isinstance(value, Node) and not _holds(own, source.meta["val"].dtype)
            return Cast(value) if narrowed and name not in FILLS else value

        args, kwargs = fx.map_arg((step.args, step.kwargs), operand)
        constant = partial(_constant, name=name, own=own, dtype=dtype, device=self.device)
        arguments = fx.node.map_aggregate(by_name(target, args, kwargs), constant)
        zero = torch.zeros((), dtype=dtype, device=self.device)
        found = RULES[name](Call(target, arguments, [r.shape for r in results], own, zero))
        if isinstance(found, Tensor):
            return found.to(self.device, own)
        if own not in FLOATS:
            raise NoRule(f"that gives {str(own).removeprefix('torch.')}")
        if (arithmetic := self._arithmetic(name, own)) != Arithmetic():
            _mark(found, first, arithmetic)
        return found

    def _arithmetic(self, name: str, own: torch.dtype) -> Arithmetic:
        approximates = self.in_runtime or name in FUSED
        if own.itemsize < 4:
            return Arithmetic(half=own)
        error = self.products.convolutions if name in CONVOLUTIONS else self.products.matrices
        error = max(self.products) if name in FUSED else error
        return Arithmetic(None, error if own == torch.float32 else 0.0, approximates)


def _type_of(step: fx.Node, result: torch.dtype, values: Mapping[fx.Node, Any]) -> torch.dtype:
    """That in which an operator computes. Flags that depend on the input count as float32."""
    name = step.target._opname  # type: ignore[union-attr]
    given = {s.meta["val"].dtype for s in step.all_input_nodes if isinstance(values[s], Node)}
    if torch.bool in given and name not in TAKE_FLAGS:
        raise NoRule("on the result of a comparison")
    if name in FUSED and result.itemsize < 4:
        raise NoRule("in half precision")
    if name in COMPARISONS:
        operands: Any = fx.map_arg(step.args, lambda source: source.meta["val"])
        return torch.result_type(*operands)
    is_flag = (
        result == torch.bool
        and given == {result}
        and name not in (*ARITHMETIC, "where", "masked_fill")
    )
    return torch.float32 if is_flag else result


def _holds(dtype: torch.dtype, other: torch.dtype) -> bool:
    return dtype not in FLOATS or torch.promote_types(dtype, other) == dtype


def _mark(found: Any, first: int, arithmetic: Arithmetic) -> None:
    """Gives the arithmetic to the nodes that a rule has made, unless they are copies with one."""
    pending, seen = list(found) if isinstance(found, list) else [found], set[Node]()
    while pending:
        if (node := pending.pop()) not in seen and node.serial > first:
            node.arithmetic = arithmetic if node.arithmetic.half is None else node.arithmetic
            seen.add(node)
            pending += node.inputs


def _constant(
    value: Any, name: str, own: torch.dtype, dtype: torch.dtype, device: torch.device
) -> Any:
    """An operator's argument, rounded as the operator does. `own` is the type of its result."""
    fills = name in (*MOVES, *ONE_TO_ONE)
    copied = fills or name in (
        *CLAMPS,
        *FILLS,
        *COMPARISONS,
        "threshold",
        "maximum",
        "minimum",
        "max",
        "min",
    )
    if isinstance(value, torch.device):
        return device
    if isinstance(value, Tensor):
        value = _promoted(value.to(device), name, own)
    if isinstance(value, Tensor) and value.is_floating_point():
        value = (value.to(own) if copied else value).to(dtype)
        most = min(FLOAT32.max, torch.finfo(dtype).max)
        return value.clamp(-most, most) if fills else value
    # Training's bounds need no such care, and a scale factor stays a Python number.
    if isinstance(value, float) and dtype == torch.float64 != own and "upsample" not in name:
        value = as_stored(value, own if copied else torch.promote_types(own, torch.float32))
    return finite(value) if fills and isinstance(value, float) else value


def _promoted(operand: Tensor, name: str, own: torch.dtype) -> Tensor:
    """Arithmetic casts whole numbers and flags to the type of its result, and logic takes truth."""
    if name in (*AND, *OR):
        return (operand != 0).to(own)
    is_cast = name in (*ARITHMETIC, *COMPARISONS) and not operand.is_floating_point()
    return operand.to(own) if is_cast else operand


def _unsquashed(output: fx.Node, width: int) -> tuple[fx.Node, list[str]]:
    names, node = list[str](), output
    while name := getattr(node.target, "_opname", "").lstrip("_"):
        source = node.args[0]
        if not isinstance(source, fx.Node) or node.meta["val"].dtype.itemsize < 4:
            break
        if node.target._opname not in RESHAPES:  # type: ignore[union-attr]
            names.append(name)
            if "softmax" in name and source.meta["val"].shape[node.args[1]] != width:
                break
            if names == ["sigmoid"] if width == 1 else names in SQUASHING:
                return source, names
            if names not in (["log"], ["exp"]):
                break
        node = source
    return output, []


def _refusal(step: fx.Node, use: str) -> ToughenError:
    name = getattr(step.target, "_opname", None) or getattr(step.target, "__name__", step.target)
    path, kind = [("", ""), *step.meta.get("nn_module_stack", {}).values()][-1]
    path, kind = (
        path.removeprefix("model").removeprefix(".deployed").lstrip("."),
        str(kind).rpartition(".")[2],
    )
    where = f"its layer {path} ({kind})" if path else "its forward"
    return ToughenError(
        f"The model can't be bounded: in {where}, there is no rule for the operator "
        f"{' '.join(filter(None, (str(name), use)))}. Replace it with one that has a rule; the "
        "manual's page on proofs lists those. Attacks need no rules."
    )
