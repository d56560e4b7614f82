"""Which rows of a manifest are trained on, and which are reported on."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from toughen.core import Row, ToughenError

from ..classes import first_few, ordered_classes
from ..splits import split_of
from .columns import fold_name
from .reading import Reading

UNUSED = "unused"
TRAINING, HELD_OUT = ("train", ""), ("test", "validation")
NO_FOLDS = "folds come from a column named fold, or from folders or lists that number them"


class Sides(NamedTuple):
    """`test` is empty if the data holds nothing out. In an audit it is what gets attacked."""

    train: list[Row]
    test: list[Row]


def reported_rows(rows: Sequence[Row], reading: Reading, by_default: bool = True) -> list[Row]:
    """The fold or the split that a key names; or else test, validation or fold 1, if any.

    A split without labels yields to one that has some. Choosing a fold renames the rows' splits.
    """
    folds = {row.fold for row in rows} - {""}
    wanted = by_default and len(folds) > 1 and _labelled_splits(rows).isdisjoint(HELD_OUT)
    if by_fold := reading.keys.fold is not None or wanted:
        _hold_out(chosen_fold(folds, reading), rows, reading)
    labelled = _labelled_splits(rows)
    if name := _stated_split(reading):
        return _stated_rows(name, rows, labelled, reading)
    if not (by_default or by_fold):
        return []
    usable = [split for split in HELD_OUT if split in labelled]
    if not (usable or reading.needs_labels):
        usable = sorted({row.split for row in rows}.intersection(HELD_OUT))
    return [row for row in rows if row.split in usable[:1]]


def _labelled_splits(rows: Sequence[Row]) -> set[str]:
    return {row.split for row in rows if row.target is not None}


def _stated_split(reading: Reading) -> str | None:
    """None if `data.split` names a column."""
    name = reading.keys.split or ""
    return None if "split" in reading.known else split_of(name) or name


def _stated_rows(name: str, rows: Sequence[Row], labelled: set[str], reading: Reading) -> list[Row]:
    others = sorted(labelled - {*TRAINING, UNUSED, name})
    if name == "all" and not (others and reading.needs_labels):
        return [row for row in rows if row.split != UNUSED]
    found = [row for row in rows if name in (row.split or "train", row.part)]
    remedy = "set " + " or ".join(f"data.split={split}" for split in others)
    remedy = remedy if others else "leave out data.split"
    if name == "all":
        raise ToughenError(f"data.split=all would test on training samples; {remedy}.")
    if not found:
        raise ToughenError(f"{reading.path} has no split or column {name}; {remedy}.")
    if reading.needs_labels and found[0].split not in labelled:
        raise ToughenError(f"The {name} split of {reading.path} has no labels; {remedy}.")
    return found


def chosen_fold(folds: Collection[str], reading: Reading) -> str:
    known, stated = ordered_classes(folds), reading.keys.fold
    if stated is None:
        name = "1" if "1" in known else known[0]
    elif (name := fold_name(str(stated))) not in known:
        offer = f"set data.fold to one of {first_few(known)}" if known else NO_FOLDS
        raise ToughenError(f"{reading.path} has no fold {stated}; {offer}.")
    reading.guess("fold", int(name) if name.isdecimal() else name)
    return name


def _hold_out(fold: str, rows: Sequence[Row], reading: Reading) -> None:
    count = len({row.fold for row in rows} - {""})
    reading.note(f"Fold {fold} of {count} is the test split; data.fold chooses another.")
    if spare := sum(row.split == "test" and row.fold != fold for row in rows):
        reading.note(f"The {spare:,} samples of the data's own test split weren't used.")
    for row in (row for row in rows if row.split != UNUSED):
        is_spare = row.split == "test" or (row.target is None and not row.fold)
        row.split = "test" if row.fold == fold else UNUSED if is_spare else "train"


def for_training(rows: Sequence[Row], reading: Reading) -> Sides:
    """A whole split may be without labels, as in a competition."""
    test, splits = reported_rows(rows, reading), [*TRAINING]
    reported = test[0].split if test else None
    if reported == "test" and reading.keys.use_validation:
        splits.append("validation")
    train = [row for row in rows if row.split in TRAINING]
    train += [row for row in rows if row.split in splits[2:]]
    if not train and reading.purpose == "evaluate":
        train, test = test, []
    if not train:
        raise ToughenError(f"{reading.path} has no training samples; mark some as train.")
    _explain(rows, splits, reported, reading)
    return Sides(labelled_among(train, reading), labelled_among(test, reading))


def _explain(rows: Sequence[Row], trained: list[str], test: str | None, reading: Reading) -> None:
    labelled = _labelled_splits(rows)
    for split, count in Counter(row.split for row in rows).items():
        if split not in labelled and split != UNUSED:
            which = f"{split} samples" if split else "samples outside the splits"
            reading.note(f"The {count:,} {which} have no labels, and weren't used.")
        elif split == "validation" == test and not reading.keys.split:
            reading.note("The validation split serves as the test split.")
        elif split == "validation" and split in trained:
            reading.note("The validation samples joined the training data, which is split anew.")
        elif split not in (*trained, test, UNUSED):
            reading.note(f"The {split} split wasn't used; data.split={split} reports on it.")


def for_auditing(rows: Sequence[Row], reading: Reading, test_only: bool) -> Sides:
    """Without a split to report on, every row is attacked. Labels are needed only if most have."""
    test = reported_rows(rows, reading, test_only)
    train = [row for row in rows if row.split in TRAINING]
    test = test or [row for row in rows if row.split != UNUSED]
    test.sort(key=lambda row: (row.split != "train", row.split == "test"))
    if any(row.target is not None for row in test):
        test = labelled_among(test, reading)
    splits = list(dict.fromkeys(row.split for row in test))
    if splits[1:]:
        reading.note(f"Every split is attacked: {', '.join(filter(None, splits))}.")
    elif splits[0] in HELD_OUT:
        hidden = splits != ["test"] and any(row.split == "test" for row in rows)
        reason = ", as the test split has no labels" if hidden and not reading.keys.split else ""
        reading.note(f"The {splits[0]} split is attacked{reason}.")
    return Sides(train, test)


def for_fine_tuning(rows: Sequence[Row], reading: Reading, whole: bool) -> Sides:
    """The training rows, and any validation rows that an audit doesn't attack."""
    if whole:
        return Sides([row for row in rows if row.split != UNUSED], [])
    tested = reported_rows(rows, reading)
    taken = set(map(id, tested)) if _stated_split(reading) != "all" else set()
    free = [row for row in rows if id(row) not in taken]
    train = [row for row in free if row.split in TRAINING]
    if not train:
        splits = first_few(sorted({row.split for row in rows} - {""}))
        raise ToughenError(
            f"{reading.path} has no training samples besides those to test on; its splits are "
            f"{splits or 'unnamed'}. Give data with a training split, or one that names no split."
        )
    if all(row.target is None for row in train):
        return Sides(train, [])
    validation = [row for row in free if row.split == "validation" and row.target is not None]
    return Sides(labelled_among(train, reading), validation)


def labelled_among(rows: list[Row], reading: Reading) -> list[Row]:
    """The others are counted in a note, unless they are most of a split that has labels."""
    kept = [row for row in rows if row.target is not None]
    splits = {row.split for row in kept}
    if rows and not kept:
        remedy = "Add them, and name their column or array in data.label; or use `toughen predict`."
        if not rows[0].first:
            remedy = (
                "It has no class folders, and no table that labels its files; add either. Labels "
                "that are only a part of the files' names aren't read."
            )
        finding = f"{reading.path} has no labels for samples such as {rows[0].where}."
        raise ToughenError(" ".join([finding, remedy, *reading.notes[:3]]))
    if lost := sum(row.split in splits for row in rows) - len(kept):
        finding = f"Most samples of {reading.path} have no label"
        reading.require_kept(lost, lost + len(kept), finding, "Check data.label")
        reading.note(f"{lost:,} samples have no label, and were left out.")
    return kept
