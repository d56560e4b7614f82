"""What the folders of a file's path say: its split, its fold and its class."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from toughen.core import Row

from ..manifest.columns import fold_name
from ..manifest.keys import FOLDER, listed
from ..manifest.reading import Reading
from ..splits import cut_split, split_among_words, split_of
from .walking import folder_of, name_of, stem_of

FOLD = re.compile(r"(k|cv)?[\W_]*fold[\W_]*\d+", re.IGNORECASE)
CONTENTS = "(jpeg)?images?|imgs?|photos|jpe?g|png|audios?|wavs?|recordings|videos?|clips|frames"
CONTAINER = re.compile(
    rf"(.*[\W_](?=audio|images|videos))?({CONTENTS}|data(set)?|files|samples|raw|records)"
    r"([\W_]*\d+)?|(.*[\W_])?(part|shard|chunk|batch)[\W_]*\d+",
    re.IGNORECASE,
)
METADATA = re.compile(
    r"meta([\W_]?data)?|annot\w*|labels?|masks?|segmentations?|(data_?)?splits?|lists?|imagesets"
    r"|.*ground[\W_]?truth|.*setup|csvs?|tables?|info",
    re.IGNORECASE,
)
MASKS = r"masks?|seg(mentations?)?|gt|ground[\W_]?truth"
MASK_OF = re.compile(rf"(.+?)[\W_]({MASKS})([\W_]\d+)?", re.IGNORECASE)
# Noise to mix in, and aclImdb's texts without a label.
NO_CLASS = re.compile(r"_.*(background|noise).*|unsup", re.IGNORECASE)

Tree = dict[str, "Tree"]
"""The folders that have samples in or under them."""


class Place(NamedTuple):
    """A folder that lies beside those of the splits has its own name as its split."""

    target: str | None = None
    split: str = ""
    fold: str = ""
    group: str = ""


def rows_by_path(files: Sequence[str], reading: Reading) -> list[Row]:
    """Masks, and folders that are no class, are left out unless `data.label=folder`."""
    if reading.keys.by_path != FOLDER and (masks := _masks(files)):
        reading.note(
            f"{len(masks):,} files such as {min(masks)} are taken for masks, and were left out; "
            f"data.label={FOLDER} keeps them."
        )
        files = [file for file in files if file not in masks]
    counts = Counter(map(folder_of, files))
    own = "" if reading.needs_labels else split_of(reading.root.name) or ""
    places = dict(_places("", tree_of(counts), Place(), reading))
    places = {name: place._replace(split=place.split or own) for name, place in places.items()}
    lost: Counter[str] = Counter()
    for folder in counts.keys() - places.keys():
        while folder_of(folder) not in places:
            folder = folder_of(folder)
        lost[name_of(folder)] = sum(
            n for f, n in counts.items() if f"{f}/".startswith(f"{folder}/")
        )
    for name, count in sorted(lost.items()):
        reading.note(
            f"The folder {name} is taken for no class, so its {count:,} files were left out; "
            f"data.label={FOLDER} keeps it."
        )
    return [Row(file, *place) for file in files if (place := places.get(folder_of(file)))]


def tree_of(folders: Collection[str]) -> Tree:
    tree: Tree = {}
    for folder in filter(None, folders):
        inner = tree
        for name in folder.split("/"):
            inner = inner.setdefault(name, {})
    return tree


def _places(folder: str, tree: Tree, place: Place, reading: Reading) -> Iterator[tuple[str, Place]]:
    yield folder, place
    if place.target is None and reading.keys.by_path != FOLDER:
        tree = _pruned(tree)
    for name, inner in _entered(name_of(folder) or reading.root.name, tree, place, reading).items():
        yield from _places(f"{folder}/{name}".lstrip("/"), tree[name], inner, reading)


def _entered(parent: str, tree: Tree, place: Place, reading: Reading) -> dict[str, Place]:
    """The folders of one level are splits, groups, folds, mere containers, or else classes."""
    if splits := _splits(tree, place, reading):
        return {name: place._replace(split=splits.get(name, name)) for name in tree}
    if place.target is not None:
        return dict.fromkeys(tree, place)
    if listed(reading.keys.group) == [FOLDER] and len(tree) > 1 and not place.group:
        return {name: place._replace(group=name) for name in tree}
    classes = {name: place._replace(target=name) for name in tree}
    if all(map(FOLD.fullmatch, tree)):
        others = {name: place._replace(fold=fold_name(re.sub(r"\D", "", name))) for name in tree}
    elif _is_wrapper(parent, tree, place, reading) or _are_containers(tree):
        others = dict.fromkeys(tree, place)
    else:
        return classes
    return {n: others[n] if tree[n] or reading.keys.by_path != FOLDER else classes[n] for n in tree}


def _is_wrapper(parent: str, tree: Tree, place: Place, reading: Reading) -> bool:
    """An archive unpacks to one folder. Within a split, that may as well be its only class."""
    if len(tree) != 1:
        return False
    ((name, inner),) = tree.items()
    return len(inner) >= (1 if reading.needs_labels else 2) and (not place.split or name == parent)


def _pruned(tree: Tree) -> Tree:
    """Without masks beside a folder of samples, or noise."""
    rest = {name: inner for name, inner in tree.items() if not METADATA.fullmatch(name)}
    beside = _are_containers(rest) or (len(rest) > 1 and all(map(split_of, rest)))
    return {
        n: inner for n, inner in (rest if beside else tree).items() if not NO_CLASS.fullmatch(n)
    }


def _are_containers(names: Collection[str]) -> bool:
    """Sibling folders are containers only if they differ just by number or split."""
    return _differ_only_so(names) and all(map(CONTAINER.fullmatch, names))


def _differ_only_so(names: Collection[str]) -> bool:
    return len({re.sub(r"\d+", "", cut_split(name)[1]) for name in names}) == 1


def _splits(tree: Tree, place: Place, reading: Reading) -> dict[str, str]:
    """The folders that are splits. A class may be called train, or bullet_train."""
    if place.split:
        return {}
    exact = {name: split for name in tree if (split := split_of(name))}
    if place.target is not None:
        return exact if len(exact) == len(tree) else {}
    loose = {name: split for name in tree if (split := split_among_words(name))} | exact
    if "train" in {exact[name] for name in exact if tree[name]}:
        return loose if _differ_only_so(loose) else exact
    return loose if _are_splits(loose, tree, reading) else {}


def _are_splits(named: dict[str, str], tree: Tree, reading: Reading) -> bool:
    paired = _differ_only_so(named) and len(set(named.values())) > 1
    trains = "train" in named.values()
    if paired and trains and all(map(tree.get, named)):
        return True
    whole = len(named) == len(tree) and (paired or all(split_of(n) or tree[n] for n in tree))
    return whole and (trains or not reading.needs_labels)


def _masks(files: Sequence[str]) -> set[str]:
    """As x_mask.png is beside x.png, and a class's masks/ beside its images/."""
    folders = set(map(folder_of, files))
    held = {folder_of(f) for f in folders if CONTAINER.fullmatch(name_of(f))} - {""}
    apart = {f for f in folders if folder_of(f) in held and re.fullmatch(MASKS, name_of(f), re.I)}
    has_word = re.compile(MASKS).search  # Ignoring the case in the pattern is far slower.
    marked = (file for file in files if has_word(file.lower()))
    of = {
        file: (folder_of(file), m[1]) for file in marked if (m := MASK_OF.fullmatch(stem_of(file)))
    }
    if not (of or apart):
        return set()
    originals = set(of.values()).intersection((folder_of(f), stem_of(f)) for f in files)
    return {file for file in files if folder_of(file) in apart or of.get(file) in originals}
