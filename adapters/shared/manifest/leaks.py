"""What a test split has in common with the training split. Each finding is a doubt."""

from collections.abc import Sequence

from toughen.core import Caution, Manifest, Row

from .reading import Reading
from .sources import MOST_COPIES


def shared_groups(
    train: Sequence[Row], test: Sequence[Row], noun: str, reading: Reading
) -> list[Caution]:
    ours, theirs = ([row.group for row in side] for side in (train, test))
    trained = set(ours) - {""}
    shared = [group for group in theirs if group in trained]
    if not shared or all(map(Manifest.counts_rows, (ours, theirs))):
        return []
    message = (
        f"{len(shared):,} of the {len(test):,} test {noun} share a source or group, such as "
        f"{shared[0]}, with training {noun}"
    )
    if reading.keys.same_groups:
        return [Caution("shared-groups", f"{message}, so the figures don't hold for new groups.")]
    remedy = (
        "Keep each group on one side. If the model is meant for these very groups, or each split "
        "numbers its own, set data.same_groups=true."
    )
    return [Caution("shared-groups", f"{message}, which flatters every figure. {remedy}", True)]


def shared_samples(count: int, tested: int, noun: str) -> list[Caution]:
    if count <= MOST_COPIES * tested:
        return []
    message = (
        f"{count:,} of the {tested:,} test {noun} repeat data of the training split, which "
        "flatters every figure. Remove them from the test split."
    )
    return [Caution("shared-samples", message, doubt=True)]


def require_separable(rows: Sequence[Row], reading: Reading) -> None:
    """Ask about guessed groups of which none can be held out."""
    is_stated = reading.keys.group or reading.keys.same_groups
    if is_stated or "group" not in reading.known or rows[0].target == ():
        return
    pairs = {(row.target if reading.kind == "classes" else "", row.group) for row in rows}
    if all(group for _, group in pairs) and len(pairs) == len(dict(pairs)):
        reading.ask(
            f"{reading.path} has only one {reading.known['group'][0]} for each label, so a test "
            "split would share it with training. Add others or, if the model is meant for these "
            "very ones, set data.same_groups=true."
        )
