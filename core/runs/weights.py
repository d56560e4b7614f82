"""Puts stored weights into a model."""

import copy
import re
from collections.abc import Mapping
from pathlib import Path

from torch import Tensor, nn

from ..errors import ToughenError, listing
from .checkpoints import read_checkpoint

State = Mapping[str, Tensor]

# What DDP, torch.compile and AveragedModel put into the names of the weights that they wrap.
WRAPPERS = re.compile(r"(?<![^.])((module|_orig_mod)\.)+")
USUAL_PLACES = ("state_dict.", "model_state_dict.", "model.")
AVERAGED = re.compile(r"(?<![a-z])(ema|swa|averaged?|avg|shadow)(?![a-z])", re.IGNORECASE)


class Misfit(ToughenError):
    """`rows` maps the model's number of rows in a tensor to the file's, where they alone differ."""

    def __init__(self, message: str, rows: Mapping[int, int] | None = None) -> None:
        super().__init__(message)
        self.rows = rows or {}


def load_weights(
    model: nn.Module, path: Path, prefix: str | None = None, new_head: int | None = None
) -> list[str]:
    """Load the model's weights from wherever a trainer put them in a file. Returns any note.

    Args:
        prefix: What the names of the wanted weights start with, if the file has several sets.
        new_head: The model's number of outputs, if the file's head may have another number.
    """
    state = read_checkpoint(path)
    if state.keys() == model.state_dict().keys() and not prefix:
        assign(model, state, path, new_head)
        return []
    state = {WRAPPERS.sub("", k): v for k, v in state.items() if not k.endswith("n_averaged")}
    targets = [model, *_wrapped(model)]
    target, places = next(
        ((t, found) for t in targets if (found := _places(t, state))), (model, [])
    )
    if not places and not prefix and any(_loads_older(t, state) for t in targets):
        return []
    chosen = _chosen(places, prefix, path) if places else _nearest(model, state)
    inner = tuple(place for place in places if len(place) > len(chosen))
    names = {WRAPPERS.sub("", key): key for key in target.state_dict()}
    own = {
        key.removeprefix(chosen): value
        for key, value in state.items()
        if key.startswith(chosen) and not key.startswith(inner)
    }
    assign(target, {names.get(key, key): value for key, value in own.items()}, path, new_head)
    if len(places) < 2:
        return []
    others = listing(_title(place) for place in places if place != chosen)
    return [f"The weights are those under {_title(chosen)}; model.weights_prefix picks {others}."]


def assign(model: nn.Module, state: State, source: Path, new_head: int | None = None) -> None:
    """Load every weight or none, since a half-loaded model would give a meaningless figure.

    With `new_head`, a tensor that has so many rows where the file's has another number stays fresh.
    """
    wanted = model.state_dict()
    shared = wanted.keys() & state.keys()
    shapes = {k: (wanted[k].shape, state[k].shape) for k in shared}
    differing = {k for k, (ours, theirs) in shapes.items() if ours != theirs}
    rows = {
        k: (a[0], b[0]) for k, (a, b) in shapes.items() if a != b and a and b and a[1:] == b[1:]
    }
    fresh = {key for key, (ours, _) in rows.items() if ours == new_head}
    errors = {
        "it lacks": sorted(wanted.keys() - shared),
        "the model lacks": sorted(state.keys() - shared),
        "shapes differ in": sorted(differing - fresh),
    }
    if found := [f"{kind} {listing(keys, 4)}" for kind, keys in errors.items() if keys]:
        raise Misfit(
            f"{source} doesn't fit the model: {'; '.join(found)}. Give the model the settings "
            "that it was trained with.",
            dict(rows[key] for key in sorted(rows)),
        )
    # The model's own state dict carries the versions of its layers, which some of them ask for.
    wanted.update({key: state[key] for key in shared - fresh})
    model.load_state_dict(wanted)


def _loads_older(model: nn.Module, state: State) -> bool:
    """Load a file with the names of an older version, if the model's layers translate them all."""
    start = _nearest(model, state)
    own = {key.removeprefix(start): v for key, v in state.items() if key.startswith(start)}
    try:
        # Not the model's own method, which may have been made lenient.
        nn.Module.load_state_dict(trial := copy.deepcopy(model), own)
    except (RuntimeError, ValueError, TypeError):
        return False
    model.load_state_dict(trial.state_dict())
    return True


def _wrapped(model: nn.Module) -> list[nn.Module]:
    """The part that has all of a model's parameters, as the network inside a wrapper does."""
    count = len(list(model.parameters()))
    return [child for child in model.children() if 0 < count == len(list(child.parameters()))]


def _places(model: nn.Module, state: State) -> list[str]:
    """The prefixes under which the file has all of the model's weights."""
    if not (wanted := [WRAPPERS.sub("", key) for key in model.state_dict()]):
        return []
    starts = (key.removesuffix(wanted[0]) for key in state if f".{key}".endswith(f".{wanted[0]}"))
    return [start for start in starts if all(start + key in state for key in wanted)]


def _nearest(model: nn.Module, state: State) -> str:
    """The prefix that comes closest, so that an error names the weights that are really amiss."""
    wanted = [WRAPPERS.sub("", key) for key in model.state_dict()]
    starts = {key[: dot.end()] for key in state for dot in re.finditer(r"\.", key)}
    return max(["", *sorted(starts)], key=lambda start: sum(start + k in state for k in wanted))


def _chosen(places: list[str], prefix: str | None, path: Path) -> str:
    """The set that was asked for, or else the one that was trained, rather than its average."""
    if prefix:
        part = f".{WRAPPERS.sub('', prefix.strip('.') + '.')}"
        exact = [place for place in places if _title(place) == prefix.strip(".")]
        best = exact or [place for place in places if part in f".{place}"]
    else:
        ranks = {p: (bool(AVERAGED.search(p)), not p.startswith(USUAL_PLACES)) for p in places}
        best = [place for place in places if ranks[place] == min(ranks.values())]
    if len(best) != 1:
        raise ToughenError(
            f"{path} holds the model's weights under {listing(map(_title, places))}; set "
            "model.weights_prefix to one of those."
        )
    return best[0]


def _title(place: str) -> str:
    return place.rstrip(".") or "top"
