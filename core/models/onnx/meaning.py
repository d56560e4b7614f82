"""What the files beside an ONNX graph, and the names of its outputs, say that it is for."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..declarations import ANSWERER, DETECTOR, EMBEDDER, Config, DeclaredHead, refuse
from ..files import ModelFile

# By the name that exporters give an output of an ONNX graph.
OUTPUTS = (
    (r"last_hidden_state|pooler_output|(\w+_)?embed(ding)?s?", EMBEDDER),
    (r"(start|end)_logits", ANSWERER),
    (r"(\w+_)?boxes", DETECTOR),
)
INPUTS_OF_TRANSFORMERS = r"(input|pixel)_(ids|values|features)"


def onnx_meaning(session: Any, output: str | None) -> tuple[list[str] | None, str | None]:
    """The classes and the task's name in the export.json or the config.json beside a graph.

    A graph that is known to be for something else is refused, unless its `output` was chosen.
    """
    path = getattr(session, "_model_path", None)
    file = Path(path).absolute() if path else None
    if export := ModelFile(file).export if file else {}:
        task = export["task"].get("name") if isinstance(export.get("task"), dict) else None
        return None if task not in (None, "classification") else export.get("classes"), task
    name = file.name if file else "The ONNX model"
    head = DeclaredHead.of(_config_beside(session, file))
    outputs = [port.name for port in session.get_outputs()]
    if output is None and (purpose := head.purpose or _purpose_of_outputs(outputs)):
        refuse(name, purpose)
    return head.names if head.outputs > 1 else None, head.task


def _purpose_of_outputs(names: Sequence[str]) -> str | None:
    """A classifier may give its features too, after its scores. Boxes may come in any place."""
    for at, name in enumerate(names):
        for pattern, what in OUTPUTS:
            if re.fullmatch(pattern, name) and (at == 0 or what != EMBEDDER):
                return f"{what} (its output is {name})"
    return None


def _config_beside(session: Any, file: Path | None) -> Config:
    if file is None or not re.fullmatch(INPUTS_OF_TRANSFORMERS, session.get_inputs()[0].name):
        return {}
    for folder in file.parents[: 2 if file.parent.name == "onnx" else 1]:
        with suppress(OSError, ValueError, TypeError):
            config = dict(json.loads((folder / "config.json").read_text("utf-8")))
            return config if "model_type" in config else {}
    return {}
