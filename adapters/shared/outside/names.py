"""Finds a model's output by its name."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cache
from types import MappingProxyType

from ..classes import class_name

WORDNET_ID = re.compile(r"(?<![a-z0-9])n\d{8}(?!\d)")
IMAGENET = 1000
ABBREVIATIONS = MappingProxyType({"pos": "positive", "neg": "negative", "neu": "neutral"})


class Names:
    """Each output's name may list synonyms with commas between them, as ImageNet's do."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = [class_name(name) for name in names]
        self.synonyms = [_synonyms(name) for name in self.names]

    def outputs(self, label: str) -> list[int]:
        """The outputs that fit `label` best. Names match as whole words, never by their start."""
        words, ids = _synonyms(label), WORDNET_ID.findall(label.lower())
        whole, rows = " ".join(words), list(enumerate(self.synonyms))
        spelt_out = ABBREVIATIONS.get(whole, whole)
        return (
            [n for n, name in enumerate(self.names) if name == label]
            or [n for n, own in rows if ids and ids[0] in own]
            or [n for n, own in rows if whole in (own[0], " ".join(own), " ".join(own[:-1]))]
            or [n for n, own in rows if set(words) <= set(own)]
            or [n for n, own in rows if ABBREVIATIONS.get(own[0], own[0]) == spelt_out]
        )


def named_outputs(labels: Sequence[str], names: Sequence[str]) -> dict[str, int]:
    """The output of each label that names exactly one."""
    index, exact = Names(names), {name: n for n, name in enumerate(names) if name in labels}
    found = {k: [exact[k]] if names.count(k) == 1 else index.outputs(k) for k in labels}
    return {label: outputs[0] for label, outputs in found.items() if len(outputs) == 1}


def titles(names: Sequence[str]) -> list[str]:
    """A distinct name for each output. A WordNet synset goes by its first synonym."""
    firsts = [re.sub(r"(, .*)?, n\d{8}$", "", name) for name in names]
    counts = Counter(firsts)
    return [first if counts[first] == 1 else f"{first} ({n})" for n, first in enumerate(firsts)]


def _synonyms(name: str) -> list[str]:
    """Whatever their case, and whether spaces, underscores or hyphens part their words."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    words = (re.sub(r"(?<=\w)-(?=\w)|[\s_]+", " ", part).strip() for part in folded.split(","))
    return [re.sub("['’]", "", word) for word in words if word] or [folded]


def without_placeholders(names: Sequence[object]) -> list[str] | None:
    """None for names such as LABEL_0, which transformers gives to a model that has none."""
    spelt = [str(name) for name in names]
    return None if all(re.fullmatch(r"LABEL_\d+|None", name) for name in spelt) else spelt


@cache
def imagenet(outputs: int) -> list[str] | None:
    """The synonyms and the WordNet id of each class, if a form of ImageNet has so many."""
    try:
        from timm.data import ImageNetInfo, infer_imagenet_subset
    except ModuleNotFoundError:
        return None
    if not (subset := infer_imagenet_subset({"num_classes": outputs})):
        return None
    known = ImageNetInfo(subset)
    return [f"{known.label_name_to_description(id_)}, {id_}" for id_ in known.label_names()]


def with_wordnet(names: Sequence[str]) -> list[str]:
    """The names with their synonyms and WordNet ids, if they are ImageNet's in its own order."""
    if len(names) < 1000 or not (full := imagenet(len(names))):
        return list(names)
    pairs = zip(names, full, strict=True)
    alike = sum(_synonyms(name)[0] in _synonyms(synset) for name, synset in pairs)
    return full if alike > 0.95 * len(names) else list(names)
