"""A session of onnxruntime, which is the judge of an ONNX file's answers."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...errors import ToughenError, listing
from ..endpoints import Endpoint, Given, Inputs, Reply, as_array
from ..hooks import task_named
from ..layouts import fixed_batches, laid_out
from .declared import declared_by
from .meaning import onnx_meaning


class Onnx(Endpoint):
    """Its first input is the one under attack. A fixed batch size is filled up with copies."""

    def __init__(self, inner: Any) -> None:
        super().__init__(inner)
        self.first, *others = inner.get_inputs()
        self.others = {given.name: given for given in others}
        self.whole = "float" not in self.first.type and "double" not in self.first.type
        path, declared = getattr(inner, "_model_path", None), declared_by(inner)
        names, task = onnx_meaning(inner, path and Path(path).absolute())
        self.names, self.task = declared.classes or names, declared.task or task_named(task)
        # Scores for pairs of classes say nothing by their columns.
        self.pairwise = declared.pairwise
        self.gives = "labels" if self.pairwise and len(self.names or ()) != 2 else None

    def takes(self, name: str) -> bool:
        return self.whole or name in self.others

    def ask(self, x: Given, others: Inputs, scores: bool, labels: bool) -> Reply:
        if isinstance(x, list):
            return self._read(x, scores)
        if "mask" in others:
            others = {"attention_mask": others["mask"], **others}
        feed = {self.first.name: laid_out(x, self.first.shape[1:])}
        feed |= {name: value for name, value in others.items() if name in self.others}
        if "mask" in self.others:
            feed.setdefault("mask", torch.ones(len(x), x.shape[-1], dtype=torch.bool))
        if missing := self.others.keys() - feed.keys():
            raise ToughenError(f"The ONNX model also needs {listing(missing)}; give it as extras.")
        size = self.first.shape[0] if isinstance(self.first.shape[0], int) else len(x)
        parts = []
        for rows in fixed_batches(len(x), size):
            arrays = {name: self._typed(name, value[rows]) for name, value in feed.items()}
            parts.append(self.inner.run(None, arrays))
        return self._reply(parts, len(x), scores)

    def _read(self, sentences: list[Any], scores: bool) -> Reply:
        if "string" not in self.first.type:
            raise ToughenError(
                f"The ONNX model's input {self.first.name} is a {self.first.type}, so it reads no "
                "sentences. Give its tokenizer, as tokenizer= or data.tokenizer."
            )
        rows = np.array(sentences, object).reshape(-1, *[1] * (len(self.first.shape) - 1))
        return self._reply([self.inner.run(None, {self.first.name: rows})], len(sentences), scores)

    def _reply(self, parts: Sequence[Any], n: int, scores: bool) -> Reply:
        outputs = [
            np.concatenate([np.atleast_1d(part) for part in found])[:n]
            for found in zip(*parts, strict=True)
        ]
        if self.pairwise and isinstance(outputs[-1][0], Mapping):
            outputs[-1] = np.array([list(row.values()) for row in outputs[-1]])
        # Converted estimators give their label, and then their scores.
        values = [o for o in outputs if o.dtype.kind == "f" or isinstance(o[0], Mapping)]
        named = [o for o in outputs if o.size == n and not any(o is v for v in values)]
        if named and not (scores and values):
            return Reply(named[0])
        if self.pairwise and named and self.names and values[0].dtype.kind == "f":
            # The one pair's score favours the first class, where scikit-learn's favours the second.
            sign = np.where(named[0].ravel() == self.names[1], 1, -1)
            return Reply(sign[:, None] * np.abs(values[0][:, :1]) * [-1, 1], named[0])
        return Reply((values or outputs)[0], named[0] if named else None)

    def _typed(self, name: str, value: Tensor) -> np.ndarray:
        kind = self.others.get(name, self.first).type.removeprefix("tensor(").removesuffix(")")
        return as_array(value).astype({"float": "float32"}.get(kind, kind), copy=False)
