"""What changing words does: the accuracy under each such threat, and some sentences."""

from collections.abc import Sequence
from typing import Any

from toughen.core.evaluation.display import wording
from toughen.core.evaluation.records import Json, Results

from .examples import class_named

TITLES = {"word-swaps": "Word swaps", "synonyms": "Synonyms", "typos": "Typos"}


def edited(results: Results, stored: Sequence[Json]) -> list[dict[str, Any]]:
    """For each threat, its latest evaluation, which is the one that its sentences come from."""
    classes = results.classes
    found = (e for e in results.evaluations if wording.swaps_words(e.threat))
    latest = {e.threat["name"]: e for e in found if not e.title}
    return [
        {
            "title": TITLES.get(name, name),
            "evaluation": evaluation,
            "sentences": [_named(own, classes) for own in stored if own["threat"] == name],
        }
        for name, evaluation in latest.items()
    ]


def _named(sentence: Json, classes: Sequence[str]) -> dict[str, Any]:
    keys = {"label": "labels", "predicted": "predicted", "attacked": "attacked"}
    answers = {name: sentence[key] for name, key in keys.items()}
    named = {k: v if isinstance(v, str) else class_named(v, classes) for k, v in answers.items()}
    return {**sentence, **named, "pieces": sentence["pieces"] or []}
