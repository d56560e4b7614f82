"""The one matcher of labels with a model's outputs."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from types import MappingProxyType
from typing import Self

WORDNET_ID = re.compile(r"(?<![a-z0-9])n\d{8}(?!\d)")
WHOLE = re.compile(r"(?![-+]?[1-9]\d{0,2},000$)[-+]?\d+([.,]0*|\.\d*[eE][-+]?\d+|[eE][-+]\d+)")
IMAGENET = 1000
ABBREVIATIONS = MappingProxyType({"pos": "positive", "neg": "negative", "neu": "neutral"})


class ClassNames(list[str]):
    """The name of each output. It may list synonyms with commas between them, as ImageNet's do.

    Names match as whole words, in any case, and never by their start.
    """

    @staticmethod
    def spelling(label: object) -> str:
        """A label as it is written, except that 1.0 and 1.0000e+00 are the class 1. 1,000 stays."""
        name = unicodedata.normalize("NFC", str(label).strip())
        if WHOLE.fullmatch(name) and (number := float(name.replace(",", "."))).is_integer():
            return str(int(number))
        return name

    @classmethod
    def declared(cls, names: Iterable[object]) -> Self | None:
        """None for placeholders such as LABEL_0, which transformers gives to unnamed outputs."""
        spelt = cls(map(str, names))
        return None if all(re.fullmatch(r"LABEL_\d+|None", name) for name in spelt) else spelt

    @staticmethod
    def imagenet(outputs: int) -> "ClassNames | None":
        """The synonyms and the WordNet id of each class, if a form of ImageNet has so many."""
        return ClassNames(_imagenet(outputs)) or None

    def outputs(self, label: str) -> list[int]:
        """The outputs that fit `label` best."""
        words, ids = _synonyms(label), WORDNET_ID.findall(label.lower())
        whole, rows = " ".join(words), self._synonyms
        spelt_out = ABBREVIATIONS.get(whole, whole)
        return (
            self._exact.get(label)
            or [n for n, own in rows if ids and ids[0] in own]
            or [n for n, own in rows if whole in (own[0], " ".join(own), " ".join(own[:-1]))]
            or [n for n, own in rows if set(words) <= set(own)]
            or [n for n, own in rows if ABBREVIATIONS.get(own[0], own[0]) == spelt_out]
        )

    def named(self, labels: Iterable[str]) -> dict[str, int]:
        """The output of each label that names exactly one."""
        found = {k: [self.index(k)] if self.count(k) == 1 else self.outputs(k) for k in labels}
        return {label: outputs[0] for label, outputs in found.items() if len(outputs) == 1}

    def matched(self, labels: Sequence[str], outputs: int) -> tuple[str, dict[str, int]] | None:
        """Whether all labels match "by name" or "by number", and each one's output."""
        if len(set((named := self.named(labels)).values())) == len(labels):
            return "by name", named
        if all(re.fullmatch(r"[0-9]+", label) and int(label) < outputs for label in labels):
            return "by number", {label: int(label) for label in labels}
        return None

    def titles(self) -> list[str]:
        """A short and distinct name for each output. A WordNet synset goes by its first synonym."""
        firsts = [re.sub(r"(, .*)?, n\d{8}$", "", name) for name in self]
        counts = Counter(firsts)
        return [first if counts[first] == 1 else f"{first} ({n})" for n, first in enumerate(firsts)]

    def with_wordnet(self) -> list[str]:
        """With their synonyms and WordNet ids, if they are ImageNet's in its own order."""
        full = _imagenet(len(self)) if len(self) >= IMAGENET else ()
        pairs = zip(self, full, strict=False)
        alike = sum(_synonyms(name)[0] in _synonyms(synset) for name, synset in pairs)
        return list(full if alike > 0.95 * len(self) else self)

    @cached_property
    def _exact(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for number, name in enumerate(self):
            found.setdefault(self.spelling(name), []).append(number)
        return found

    @cached_property
    def _synonyms(self) -> list[tuple[int, list[str]]]:
        return list(enumerate(map(_synonyms, map(self.spelling, self))))


def _synonyms(name: str) -> list[str]:
    """Whatever their case, and whether spaces, underscores or hyphens part their words."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    words = (re.sub(r"(?<=\w)-(?=\w)|[\s_]+", " ", part).strip() for part in folded.split(","))
    return [re.sub("['’]", "", word) for word in words if word] or [folded]


@cache
def _imagenet(outputs: int) -> tuple[str, ...]:
    try:
        from timm.data import ImageNetInfo, infer_imagenet_subset
    except ModuleNotFoundError:
        return ()
    if not (subset := infer_imagenet_subset({"num_classes": outputs})):
        return ()
    known = ImageNetInfo(subset)
    return tuple(f"{known.label_name_to_description(id_)}, {id_}" for id_ in known.label_names())
