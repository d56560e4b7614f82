"""Starts onnxruntime, and runs a session on any number of samples."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...errors import ToughenError
from ..layouts import fixed_batches

Arrays = Mapping[str, np.ndarray]
FATAL_ONLY = 4


def session_of(model: Path | bytes) -> Any:
    try:
        import onnxruntime
    except ModuleNotFoundError as error:
        raise ToughenError('ONNX needs onnxruntime; run: pip install ".[export]"') from error
    options = onnxruntime.SessionOptions()
    # It takes turns with torch, so its threads must not keep the cores busy between its runs.
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = FATAL_ONLY  # Its errors are raised too.
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def in_batches(session: Any, outputs: Sequence[str], feed: Arrays, size: int) -> list[np.ndarray]:
    """These outputs, each with a row for each sample. Copies fill up the last batch."""
    count, parts = len(next(iter(feed.values()))), []
    for rows in fixed_batches(count, size):
        batch = feed if size == count else {name: x[rows.numpy()] for name, x in feed.items()}
        parts.append([_rows(found, size) for found in session.run(outputs, batch)])
    return [np.concatenate(found)[:count] for found in zip(*parts, strict=True)]


def _rows(found: Any, size: int) -> np.ndarray:
    if isinstance(found, list) and isinstance(found[0], np.ndarray):
        found = np.stack([chances[:, -1] for chances in found], 1)  # Of each label's last value.
    values = np.asarray(found)
    # A model that ends in Squeeze loses a batch of one.
    values = values[None] if size == 1 and values.shape[:1] != (1,) else values
    if values.shape[:1] != (size,):
        raise ValueError(f"An output is shaped {values.shape} for {size} samples")
    return values
