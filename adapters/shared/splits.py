"""The names that people give to the splits of a data set."""

import re
from collections.abc import Iterable

from .files.walking import stem_of

SPELLINGS = {
    "train": "train(ing)?",
    "test": "test(ing)?",
    "validation": "val(id(ation|ate)?)?|dev|eval(uation)?",
}
# What a split's name may be joined to within one word, as in Xtrain and testlabels.
JOINED = re.compile(
    r"(x|y|data(set)?|set|split|series|class(es)?"
    r"|(label|target|image|img|signal|sample|feature|feat|input|window|group|subject|fold)s?)?"
)
WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def cut_split(name: str) -> tuple[str | None, str]:
    """The split that a name mentions, and the rest of it: x_train gives train and x.

    Words such as strain, values and device mention none.
    """
    for split, spelling in SPELLINGS.items():
        for word in WORD.finditer(name):
            rest, found = re.subn(spelling, "", word[0].lower(), count=1)
            if found and JOINED.fullmatch(rest):
                return split, (name[: word.start()] + rest + name[word.end() :]).lower().strip(
                    " _-"
                )
    return None, name.lower().strip(" _-")


def split_of(name: str) -> str | None:
    """Which of train, validation and test a whole name or cell stands for."""
    bare = re.sub(r"[ _-]?(set|data|split)$", "", name.strip().lower())
    return next((s for s, spelling in SPELLINGS.items() if re.fullmatch(spelling, bare)), None)


def split_among_words(name: str) -> str | None:
    """As in FordA_TRAIN. The last mention counts, but dev may be a device, so it yields."""
    words = map(cut_split, reversed(WORD.findall(name)))
    splits = [split for split, rest in words if split and rest in ("", "data", "set", "dataset")]
    return min(splits, key=lambda split: split == "validation", default=None)


def split_of_list(stem: str) -> str | None:
    """As in testlist01 or trainval. A name such as train_test_split speaks of no one split."""
    if re.search("train", stem, re.IGNORECASE) and re.search("test", stem, re.IGNORECASE):
        return None
    return split_among_words(re.sub(r"list|(?<=train)[_+-]?val(id)?", " ", stem, flags=re.I))


def by_split(files: Iterable[str], among_words: bool = False) -> dict[str, list[str]]:
    """The files that are named after a split, shards such as train-00000-of-00002 among them."""
    found: dict[str, list[str]] = {}
    for file in files:
        split = split_of(re.sub(r"-\d+-of-\d+.*", "", stem_of(file)))
        if split := split or (split_among_words(stem_of(file)) if among_words else None):
            found.setdefault(split, []).append(file)
    return dict(sorted(found.items(), key=lambda item: item[0] != "train"))


def of_hub(name: str, names: Iterable[str]) -> str:
    """A hub's split may have a longer name, such as test_clean. It counts if none is plainer."""
    longer = split_among_words(name)
    return split_of(name) or (longer if longer and longer not in map(split_of, names) else name)
