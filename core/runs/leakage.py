"""Which samples a run's model has learnt from, so that they can't flatter it unnoticed."""

from collections.abc import Mapping, Sequence
from hashlib import sha256
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..data.manifest import Manifest
from ..data.samples import Samples
from ..runtime.files import read_tensors, write_tensors
from ..warnings import Caution
from .folder import TRAINING, RunFolder
from .plan import Plan
from .recipe import Recipe

# Where an audited model's facts hold the hash of test samples that it may have learnt from.
HELD_OUT = "held_out_late"
LONGEST_RUN = 16


def store(folder: RunFolder, recipe: Recipe, learnt: Sequence[Samples]) -> None:
    """Keep the hashes of these samples, and those of each run whose weights it builds on."""
    parts = list(map(_hashes_of, learnt))
    model = recipe.values["model"]
    sources = [model.get("weights"), *recipe.method().files().values()]
    if Path(model["name"]).is_absolute():
        sources.append(model["name"])
    for source in filter(None, sources):
        # The weights lie in their run's folder, or in that of an export inside it.
        files = (RunFolder(parent).seen_file for parent in Path(source).parents[:2])
        if file := next(filter(Path.exists, files), None):
            parts.append(read_tensors(file)[0])
    kinds = {kind for part in parts for kind in part}
    joined = {k: torch.cat([part[k] for part in parts if k in part]).unique() for k in kinds}
    if joined:
        write_tensors(folder.seen_file, joined, {})


def count_seen(folder: RunFolder, samples: Samples) -> int:
    """How many of the samples the folder's model was trained on."""
    if not folder.seen_file.exists():
        return 0
    return int(_among(samples, read_tensors(folder.seen_file)[0]["fingerprints"]).sum())


def apart_from(
    samples: Samples, others: Samples, by_group: bool, by_steps: bool = False
) -> Samples:
    """Without the copies of any of the others.

    Args:
        by_group: Also without the samples of their patients or the like.
        by_steps: Also without series that overlap one of them, as windows of one recording do.
    """
    kept = ~_among(samples, _hashes_of(others)["fingerprints"])
    theirs = _groups(others)
    if by_group and theirs and not Manifest.counts_rows(theirs):
        taken, own = set(theirs), samples.places().get("group")
        kept &= torch.tensor([str(group) not in taken for group in own]) if own else True
    if by_steps and (first := others.batch(torch.arange(1))).axes == "CT":
        length = min(LONGEST_RUN, max(3, first.x.shape[2] // 2))
        runs = torch.cat([_runs(batch.x, length).unique() for batch in others.batches(256)])
        runs = runs[runs != 0].unique()
        shared = (torch.isin(_runs(b.x, length), runs).any(1) for b in samples.batches(4096))
        kept &= ~torch.cat(list(shared))
    return samples if kept.all() else samples.subset(kept.nonzero()[:, 0])


def _runs(x: Tensor, length: int) -> Tensor:
    """A hash of each run of steps; or 0 where it is so uniform that it could recur by chance."""
    if x.shape[2] < length:
        return torch.zeros(len(x), 1, dtype=torch.long)
    generator = torch.Generator().manual_seed(0)
    by_channel, by_step = (
        torch.randint(2**62, (n,), generator=generator) for n in (x.shape[1], length)
    )
    steps = (x.float().contiguous().view(torch.int32) * by_channel[:, None]).sum(1)
    runs = steps.unfold(1, length, 1).unbind(2)
    changes = sum((a != b).byte() for a, b in pairwise(runs))
    return sum(map(torch.mul, runs, by_step)) * (4 * changes >= 3 * (length - 1))  # type: ignore[return-value]


def held_out_late(audited: Mapping[str, Any] | None, plan: Plan) -> list[Caution]:
    if (audited or {}).get(HELD_OUT) != plan.data["test_sha256"]:
        return []
    message = (
        "The test samples were held out of the data that was given. If the original model had "
        "learnt from them, every figure is too high; give data with a test split."
    )
    return [Caution("held-out-late", message)]


def _among(samples: Samples, hashes: Tensor) -> Tensor:
    return torch.isin(torch.stack([samples.fingerprints(), samples.origins()]), hashes).any(0)


def overlap(folder: RunFolder, samples: Samples) -> list[Caution]:
    """A warning if the model was trained on some of the samples."""
    if not (shared := count_seen(folder, samples)):
        return []
    message = (
        f"{shared:,} of the {len(samples):,} samples are in the model's training data too, or in "
        "that of a run it builds on. That flatters every figure."
    )
    return [Caution("seen-in-training", message, doubt=shared > len(samples) / 100)]


def shared_groups(folder: RunFolder, plan: Plan) -> list[Caution]:
    """A warning if new data is of the patients, or other groups, that the model was trained on.

    The adapter checks a run's own split. A forecast is meant for later times of the same groups.
    """
    identity = folder.identity()
    is_own = (
        identity["command"] in TRAINING
        and identity["parts"]["test_sha256"] == plan.data["test_sha256"]
    )
    is_known = any(warning.code == "shared-groups" for warning in plan.warnings)
    if is_own or is_known or "horizon" in plan.facts or not folder.seen_file.exists():
        return []
    stored, groups = read_tensors(folder.seen_file)[0], _groups(plan.test)
    kinds = ["groups"] if Manifest.counts_rows(groups) else ["groups", "row_ids"]
    seen = {value for kind in kinds if kind in stored for value in stored[kind].tolist()}
    if not (shared := [group for group in groups if _hash(group) in seen]):
        return []
    message = (
        f"{len(shared):,} of the {len(plan.test):,} samples share a source or group, such as "
        f"{shared[0]}, with the model's training data"
    )
    if plan.recipe.values["data"].get("same_groups"):
        return [Caution("shared-groups", f"{message}, so the figures don't hold for new groups.")]
    remedy = (
        "Test on other groups. If the model is meant for these very groups, or this data numbers "
        "its own, set data.same_groups=true."
    )
    return [Caution("shared-groups", f"{message}, which flatters every figure. {remedy}", True)]


def _hashes_of(train: Samples) -> dict[str, Tensor]:
    """By kind. Groups that are a different whole number in each row may only count the rows."""
    hashes = {"fingerprints": torch.cat([train.fingerprints(), train.origins()])}
    if groups := _groups(train):
        may_count = len(set(groups)) == len(groups) and all(map(str.isdecimal, groups))
        hashes["row_ids" if may_count else "groups"] = torch.tensor(list(map(_hash, groups)))
    return hashes


def _groups(samples: Samples) -> Sequence[str]:
    """Those that the data names. A file that is a group of its own says nothing of other data."""
    places = samples.places()
    files = {name for file in set(places.get("file", ())) for name in (file, Path(file).stem)}
    return [str(group) for group in places.get("group", ()) if group and group not in files]


def _hash(group: str) -> int:
    return int.from_bytes(sha256(group.encode()).digest()[:8], signed=True)
