"""What a test split has in common with the training split. Each finding is a doubt."""

from collections.abc import Collection, Hashable, Iterable, Sequence

from toughen.core import Caution

# The share of a test split that may be copies, as in many published data sets.
MOST_COPIES = 0.01


def shared_groups(
    train: Sequence[str | None], test: Sequence[str | None], noun: str, intended: bool
) -> list[Caution]:
    """`train` and `test` have each sample's group, if it has one.

    Args:
        intended: Whether `data.same_groups` says that the model is meant for these very groups.
    """
    trained = set(filter(None, train))
    shared = [group for group in test if group in trained]
    if not shared or (count_rows(train) and count_rows(test)):
        return []
    message = (
        f"{len(shared):,} of the {len(test):,} test {noun} share a source or group, such as "
        f"{shared[0]}, with training {noun}"
    )
    if intended:
        return [Caution("shared-groups", f"{message}, so the figures don't hold for new groups.")]
    remedy = (
        "Keep each group on one side. If the model is meant for these very groups, or each split "
        "numbers its own, set data.same_groups=true."
    )
    return [Caution("shared-groups", f"{message}, which flatters every figure. {remedy}", True)]


def shared_samples(
    train: Iterable[Hashable], test: Collection[Hashable], noun: str
) -> list[Caution]:
    """`train` and `test` have each sample's content, or a hash of it."""
    return copies(sum(map(set(train).__contains__, test)), len(test), noun)


def copies(count: int, tested: int, noun: str) -> list[Caution]:
    if count <= MOST_COPIES * tested:
        return []
    message = (
        f"{count:,} of the {tested:,} test {noun} repeat data of the training split, which "
        "flatters every figure. Remove them from the test split."
    )
    return [Caution("shared-samples", message, doubt=True)]


def count_rows(groups: Sequence[str | None]) -> bool:
    """Whether they number the samples from 0 or 1, as a row's id does anew in each file."""
    runs = ({str(start + row) for row in range(len(groups))} for start in (0, 1))
    return len(groups) > 1 and any(set(groups) == run for run in runs)
