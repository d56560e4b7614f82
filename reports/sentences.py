"""What swapping words does: the accuracy, and some sentences."""

from collections.abc import Sequence
from typing import Any

from toughen.core.runs.folder import RunFolder, read_json

from . import wording
from .examples import class_named


def word_swaps(folder: RunFolder, results: wording.Json) -> dict[str, Any] | None:
    """The latest evaluation under word swaps, which is the one that the sentences come from."""
    found = [e for e in results["evaluations"] if wording.swaps_words(e["threat"])]
    found = [evaluation for evaluation in found if not evaluation["title"]]
    if not found or not folder.sentences_file.exists():
        return None
    classes: Sequence[str] = results["data"]["classes"]
    sentences = [
        {
            "index": stored["index"],
            "pieces": stored["pieces"] or [],
            "label": class_named(stored["labels"], classes),
            **{key: class_named(stored[key], classes) for key in ("predicted", "attacked")},
        }
        for stored in read_json(folder.sentences_file, "sentences")["sentences"]
    ]
    return {"evaluation": found[-1], "sentences": sentences}
