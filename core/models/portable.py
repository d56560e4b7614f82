"""Frees a saved graph from the device on which it was traced: it follows its input instead."""

from typing import Any

import torch
from torch import Tensor, fx


def portable_program(module: fx.GraphModule) -> fx.GraphModule:
    """A module from torch.export, changed in place."""
    for part in module.modules():
        if isinstance(part, fx.GraphModule):
            _follow_input(part.graph)
            part.recompile()
    return module


def _follow_input(graph: fx.Graph) -> None:
    inputs = graph.find_nodes(op="placeholder")
    tensors = [node for node in inputs if isinstance(node.meta.get("val"), Tensor)]
    if not tensors:
        return
    with graph.inserting_after(inputs[-1]):
        first = next((node for node in tensors if node.meta["val"].ndim), tensors[0])
        device = graph.call_function(getattr, (first, "device"))
    for node in graph.nodes:
        node.args, node.kwargs = fx.node.map_aggregate(
            (node.args, node.kwargs), lambda a: device if isinstance(a, torch.device) else a
        )


def portable_script(module: Any) -> Any:
    """A TorchScript module, changed in place before its first call."""
    if not hasattr(module, "graph"):
        return module
    torch._C._jit_pass_inline(graph := module.graph)
    first = next((v for v in graph.inputs() if v.type().kind() == "TensorType"), None)
    if first is None:
        return module
    # Moving a module leaves behind the tensors that it holds as constants or plain attributes.
    held = [*graph.findAllNodes("prim::Constant"), *graph.findAllNodes("prim::GetAttr")]
    device = graph.prependNode(graph.create("prim::device", [first])).output()
    device.setType(torch._C.DeviceObjType.get())
    for value in (node.output() for node in held):
        if value.type().kind() == "DeviceObjType":
            value.replaceAllUsesWith(device)
            value.node().destroy()
        elif value.type().kind() == "TensorType":
            for use in value.uses():
                _convert_input(graph, use.user, use.offset, "aten::to", device)
    for node in graph.findAllNodes("aten::_pack_padded_sequence"):
        _convert_input(graph, node, 1, "aten::cpu")  # It takes its lengths on the CPU.
    return module


def _convert_input(graph: Any, node: Any, at: int, operator: str, *arguments: Any) -> None:
    with graph.insert_point_guard(node):
        node.replaceInput(at, graph.insert(operator, [node.inputsAt(at), *arguments]))
