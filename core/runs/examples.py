"""Stores a few clean and attacked test samples, for the report."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..batch import Batch, end_to_end
from ..data.samples import Samples
from ..evaluation.examples import ANSWERS, varied
from ..evaluation.results import Evaluation
from ..runtime.files import FORMAT, write_tensors
from .folder import RunFolder, write_json
from .plan import Plan
from .spreadsheet import answer_columns

MOST_SENTENCES = 8


def store(folder: RunFolder, plan: Plan, samples: Samples, result: Evaluation) -> None:
    """Of tokens, only the clean ones are kept, since embeddings can't be shown."""
    shown = result._examples
    batch = Batch.join([example.clean for example in shown])
    tensors: dict[str, Tensor | None] = {"index": batch.index, "labels": batch.y}
    if shown[0].answers:
        pairs = zip(ANSWERS, zip(*(example.answers for example in shown), strict=True), strict=True)
        tensors |= {name: end_to_end(parts) for name, parts in pairs}
        tensors["targets"] = batch.truth["y"]
    if batch.tokens is None and batch.x.is_floating_point():
        tensors |= {
            "adversarial": Batch.join([e.clean.with_inputs(e.adversarial) for e in shown]).x,
            "predicted": torch.tensor([example.predicted for example in shown]),
            "attacked": torch.tensor([example.attacked for example in shown]),
        }
    else:
        row_of = {index: row for row, index in enumerate(samples.positions().tolist())}
        batch = samples.batch(torch.tensor([row_of[int(e.clean.index)] for e in shown]))  # type: ignore[arg-type]
    tensors |= {"clean": batch.x, "mask": batch.mask}
    tensors |= {f"extras/{name}": value for name, value in batch.extras.items()}
    present = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    numbers = {key: value for key, value in plan.facts.items() if isinstance(value, int | float)}
    write_tensors(folder.examples_file, present, numbers | {"axes": batch.axes})


def store_sentences(
    folder: RunFolder, samples: Samples, result: Evaluation, classes: Sequence[str]
) -> None:
    """They replace those of any earlier evaluation under a threat of this name."""
    name = result.threat["name"]
    kept = [sentence for sentence in folder.sentences() if sentence["threat"] != name]
    new = sentences_in(result, samples.positions().tolist(), classes)
    write_json(folder.sentences_file, {"format": FORMAT, "sentences": kept + new})


def sentences_in(
    result: Evaluation, positions: Sequence[int], classes: Sequence[str]
) -> list[dict[str, Any]]:
    """Some of its edited samples. Under another task, their answers are spelt out."""
    if not result._pieces:
        return []
    keys, labels, predicted = ("labels", "predicted", "attacked"), result.labels, result.predicted
    answers: list[list[Any]] = [getattr(result, key).tolist() for key in keys]
    if result.task is not None:
        labels, predicted = torch.zeros_like(result.survived).long(), (~result.correct).long()
        sets = result.task["targets"] == "sets"
        columns = (answer_columns(key, getattr(result, key), classes, sets) for key in keys)
        answers = [
            [", ".join(row) or "none" for row in zip(*c.values(), strict=True)] for c in columns
        ]
    return [
        {
            "index": positions[row],
            "threat": result.threat["name"],
            **{key: column[row] for key, column in zip(keys, answers, strict=True)},
            "held": bool(result.survived[row]),
            "pieces": result._pieces[row],
        }
        for row in varied(labels, predicted, result.survived, MOST_SENTENCES).tolist()
    ]
