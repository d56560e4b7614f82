"""The nodes that some values of an ONNX graph need, as steps to run in order."""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
import torch

from .operators import DOMAINS, OPERATORS
from .operators.base import Unsupported
from .steps import Placement, Step, array_of, as_tensor, attributes_of, constant_of, step_of

Values = dict[str, Any]
Runner = Callable[[Step, Values, Placement], Sequence[Any]]
# The results of these don't depend on the values of their input.
MEASURING = ("Shape", "Size")


class Program:
    """Raises `Unsupported` with every operator that it lacks.

    Args:
        given: The values that a pass starts from. These need not be the graph's inputs.
        opset: The version of the default domain.

    Attributes:
        stored: The arrays that the file holds, as initializers or in Constant nodes.
        varying: The values that depend on the values of the `given` ones.
    """

    def __init__(
        self, graph: Any, given: Collection[str], wanted: Sequence[str], opset: int
    ) -> None:
        nodes, needed = _needed(graph, given, wanted)
        self.wanted, self.varying = list(wanted), set(given)
        self.stored = {t.name: array_of(t) for t in graph.initializer if t.name in needed}
        self.steps: list[Step | Control] = []
        lacking = []
        for node in nodes:
            if node.op_type == "Constant":
                self.stored[node.output[0]] = constant_of(node)
                continue
            varies = node.op_type not in MEASURING and not self.varying.isdisjoint(reads(node))
            self.varying.update(filter(None, node.output) if varies else ())
            try:
                self.steps.append(_step(node, opset, varies))
            except Unsupported as error:
                lacking.append(str(error))
        if lacking:
            raise Unsupported(", and ".join(dict.fromkeys(lacking)))
        self._last = self._last_uses()

    def settings(self) -> set[str]:
        """The values that end up as shapes, axes and the like, and so are no weights."""
        found = set[str]()
        for step in reversed(self.steps):
            if step.operator not in MEASURING and not found.isdisjoint(step.outputs):
                found.update(step.inputs)
            elif isinstance(step, Step):
                pairs = zip(step.inputs, step.forms, strict=True)
                found.update({name for name, form in pairs if form != "tensor"} - self.varying)
        return found

    def fold(self, constants: Values) -> Values:
        """Runs the steps that need only these arrays, once for all. Gives what is still read."""
        values, steps, place = dict(constants), [], Placement(torch.device("cpu"), torch.float32)
        for step in self.steps:
            if isinstance(step, Step) and values.keys() >= set(filter(None, step.inputs)):
                values.update(zip(step.outputs, step.run(values, place), strict=False))
            else:
                steps.append(step)
        self.steps = steps
        self._last = self._last_uses()
        read = {*self.wanted, *(name for step in steps for name in step.inputs)}
        return {name: value for name, value in values.items() if name in read}

    def run(self, values: Values, place: Placement, runner: Runner = Step.run) -> list[Any]:
        """Changes `values`, and drops each after its last use so that its memory is freed."""
        for step, last in zip(self.steps, self._last, strict=True):
            found = (
                runner(step, values, place) if isinstance(step, Step) else step.run(values, place)
            )
            values.update(zip(step.outputs, found, strict=False))
            for name in last:
                values.pop(name, None)
        return [values[name] for name in self.wanted]

    def _last_uses(self) -> list[set[str]]:
        later, found = set(self.wanted), []
        for step in reversed(self.steps):
            found.append(set(step.inputs) - later)
            later.update(step.inputs)
        return found[::-1]


class Control:
    """If or Loop. Their graphs may read any value around them, and keep their own constants."""

    def __init__(self, node: Any, opset: int) -> None:
        self.operator, self.arguments = node.op_type, list(node.input)
        self.inputs, self.outputs = sorted(reads(node)), list(node.output)
        self.bodies = {}
        for name, graph in attributes_of(node).items():
            own, results = [v.name for v in graph.input], [v.name for v in graph.output]
            self.bodies[name] = Program(graph, {*own, *self.inputs}, results, opset), own

    def run(self, values: Values, place: Placement) -> Sequence[Any]:
        given = [values[name] if name else None for name in self.arguments]
        if self.operator == "If":
            return self._body("then_branch" if given[0] else "else_branch", [], values, place)
        most, goes_on, *carried = given
        goes_on, scanned = np.array(True) if goes_on is None else goes_on, []
        for count in itertools.count() if most is None else range(int(most.item())):
            if not goes_on:
                break
            goes_on, *found = self._body(
                "body", [np.array(count), goes_on, *carried], values, place
            )
            carried, rest = found[: len(carried)], found[len(carried) :]
            scanned.append([as_tensor(value, place) for value in rest])
        return [*carried, *map(torch.stack, zip(*scanned, strict=True))]

    def _body(self, name: str, given: Sequence[Any], values: Values, place: Placement) -> list[Any]:
        program, own = self.bodies[name]
        return program.run(values | program.stored | dict(zip(own, given, strict=True)), place)


def _step(node: Any, opset: int, varies: bool) -> Step | Control:
    if node.op_type in ("If", "Loop"):
        return Control(node, opset)
    function = OPERATORS.get(f"{node.domain}.{node.op_type}", OPERATORS.get(node.op_type))
    if function is None or node.domain not in DOMAINS:
        raise Unsupported(f"torch can't run its operator {node.op_type}")
    return step_of(node, function, {"opset": opset, "outputs": len(node.output), "varies": varies})


def reads(node: Any) -> set[str]:
    """Its inputs, and what the graphs inside it take from around them."""
    found = set(node.input)
    for graph in _graphs_in(node):
        own = {value.name for value in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        found |= {value.name for value in graph.output}.union(*map(reads, graph.node)) - own
    return found - {""}


def _graphs_in(node: Any) -> Iterator[Any]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def _needed(
    graph: Any, given: Collection[str], wanted: Sequence[str]
) -> tuple[list[Any], set[str]]:
    """The nodes, each after those that it reads from, and the values. Files may be out of order."""
    producers: Mapping[str, int] = {
        n: at for at, node in enumerate(graph.node) for n in node.output
    }
    pending, seen, sources = list(wanted), set[str](), dict[int, set[int]]()
    while pending:
        if (name := pending.pop()) in seen or name in given:
            continue
        seen.add(name)
        if name in producers:
            pending += (read := reads(graph.node[producers[name]]))
            sources[producers[name]] = {
                producers[n] for n in read if n in producers and n not in given
            }
    in_order = all(source < at for at, earlier in sources.items() for source in earlier)
    order = sorted(sources) if in_order else TopologicalSorter(sources).static_order()
    return [graph.node[at] for at in order], seen
