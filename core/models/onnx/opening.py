"""Opens an ONNX file with gradients, or as a black box if torch can't run it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import nn

from ...batch import Batch
from ...task import is_classification
from ..black_box import BlackBox, box_in
from ..calling import logits, placement
from ..misfits import MISFITS
from ..modes import evaluating
from .model import NoTorchForm, OnnxModel, in_torch, onnx_in
from .operators.base import Unsupported
from .session import Onnx


def open_onnx(judge: Onnx, class_names: Sequence[Any] | None) -> nn.Module:
    declared = judge.declared
    try:
        if judge.has_trees:
            raise Unsupported("it has trees")
        if declared.scores is None:
            raise Unsupported("it gives labels and no scores")
        if judge.ports.types[judge.ports.first] == "string":
            raise Unsupported("it takes strings")
        model = OnnxModel(judge, class_names)
        if declared.label and not declared.label_is_top:
            raise Unsupported(f"its output {declared.label} isn't simply the top score's class")
    except Unsupported as error:
        return _boxed(judge, class_names, error)
    return model


def _boxed(judge: Onnx, class_names: Sequence[Any] | None, reason: object) -> BlackBox:
    judge.obstacle = f"The ONNX model is attacked by queries, because {reason}."
    return BlackBox(judge, class_names=class_names)


def box_if_needed(model: nn.Module, batch: Batch) -> bool:
    """Puts a black box in the place of an ONNX file whose torch form fails on these samples."""
    holders = [m for m in model.modules() if isinstance(getattr(m, "network", None), OnnxModel)]
    if not holders or all(found.way for found in onnx_in(model)):
        return False
    batch = batch.to(placement(model)[0] or batch.x.device)
    # A model that doesn't fit its data fails again in its first pass, which explains that.
    with suppress(*MISFITS), torch.no_grad(), evaluating(model), in_torch(model):
        try:
            logits(model, batch)
        except NoTorchForm as error:
            for holder in holders:
                failed: Any = holder.network
                box = _boxed(failed.judge, failed.class_names, error.reason)
                box.trained_task = None if is_classification(batch.task) else batch.task
                box._reads = "ids" if failed.table else None
                holder.network, vars(holder)["embed"] = box, None
            return True
    return False


def why_queried(model: nn.Module) -> str | None:
    """Why the model's ONNX file is a black box, unless the user asked for one."""
    box = box_in(model)
    is_graph = box is not None and isinstance(box._source, Onnx) and not box._source.has_trees
    return box._source.obstacle if is_graph else None  # type: ignore[union-attr]
