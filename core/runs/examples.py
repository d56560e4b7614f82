"""Stores a few clean and attacked test samples, for the report."""

from collections.abc import Sequence
from typing import Any

import torch

from ..batch import Batch
from ..data.samples import Samples
from ..evaluation.examples import as_tensors, varied
from ..evaluation.results import Evaluation
from ..runtime.files import FORMAT, write_tensors
from .folder import RunFolder, write_json
from .plan import Plan
from .spreadsheet import answer_columns

MOST_SENTENCES = 8


def store(folder: RunFolder, plan: Plan, samples: Samples, result: Evaluation) -> None:
    """Of tokens, only the clean ones are kept, since embeddings can't be shown."""
    tensors = as_tensors(result._examples)
    batch = Batch.join([example.clean for example in result._examples])
    if batch.tokens is not None or not batch.x.is_floating_point():
        row_of = {index: row for row, index in enumerate(samples.positions().tolist())}
        batch = samples.batch(torch.tensor([row_of[index] for index in tensors["index"].tolist()]))
        for name in ("adversarial", "predicted", "attacked", "mask"):
            tensors.pop(name, None)
        tensors |= {"clean": batch.x} | ({} if batch.mask is None else {"mask": batch.mask})
    tensors |= {f"extras/{name}": value for name, value in batch.extras.items()}
    numbers = {key: value for key, value in plan.facts.items() if isinstance(value, int | float)}
    write_tensors(folder.examples_file, tensors, numbers | {"axes": batch.axes})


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
    if not result._outcomes.pieces:
        return []
    keys = ("labels", "predicted", "attacked")
    answers: list[list[Any]] = [getattr(result, key).tolist() for key in keys]
    if result.task is not None:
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
            "pieces": result._outcomes.pieces[row],
        }
        for row in varied(result._outcomes, MOST_SENTENCES).tolist()
    ]
