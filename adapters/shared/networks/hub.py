"""What every adapter needs in order to load a model of transformers."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
import transformers

from toughen.core import ToughenError

from ..classes import first_few
from .configs import cannot_load, published_config
from .heads import last_layer

# A stored configuration is data. These keys would make transformers fetch or run code.
UNSAFE = ("attn_implementation", "experts_implementation", "auto_map", "quantization_config")
BUILDING = {"dtype": torch.float32, "trust_remote_code": False}
# Many checkpoints leave these out. SpecAugment alone uses the first, and no answer the second.
UNUSED = ("masked_spec_embed", "num_batches_tracked")


@contextmanager
def fetching(source: str, remedy: str) -> Iterator[None]:
    try:
        with quiet():
            yield
    except Exception as error:  # The hub and the readers of weights raise many kinds.
        raise cannot_load(source, error, remedy) from error


@contextmanager
def quiet() -> Iterator[None]:
    """Silences transformers' warnings on new heads, and its progress bars; toughen has its own."""
    log = transformers.logging
    verbosity, bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        yield
    finally:
        log.set_verbosity(verbosity)
        if bars:
            log.enable_progress_bar()


def plain(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Without unsafe keys, and without the dtype, since every model is built in float32."""
    return {
        key: plain(value) if isinstance(value, dict) and key != "label2id" else value
        for key, value in settings.items()
        if not key.startswith("_") and key not in (*UNSAFE, "dtype")
    }


def from_settings(factory: Any, settings: Mapping[str, Any]) -> Any:
    """An untrained model of an Auto class."""
    return factory.from_config(transformers.AutoConfig.for_model(**settings), **BUILDING)


def described(factory: Any, source: str, remedy: str) -> dict[str, Any]:
    """The `config` and the `labels` of a network that this Auto class can build."""
    with fetching(source, remedy), torch.device("meta"):
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
        factory.from_config(config, trust_remote_code=False)
    settings = plain(json.loads(config.to_json_string(use_diff=False)))
    return {
        "config": settings | {"id2label": None, "label2id": None},
        "labels": [config.id2label[number] for number in sorted(config.id2label)],
    }


def load_pretrained(network: Any, source: str, remedy: str) -> bool:
    """Copy the published weights, all but a head's. Returns whether the head had its own too."""
    options = {"ignore_mismatched_sizes": True, "output_loading_info": True, **BUILDING}
    with fetching(source, remedy):
        loaded, found = type(network).from_pretrained(source, config=network.config, **options)
    absent = {*found["missing_keys"], *(key for key, *_ in found["mismatched_keys"])}
    absent = {key for key in absent if not key.endswith(UNUSED)}
    if lacking := sorted(absent & _backbone(network)):
        raise ToughenError(
            f"{source} has no weights that fit {first_few(lacking)}, and only a head may start "
            "from random weights. Check that its config.json belongs to its weights, and save it "
            "again with save_pretrained."
        )
    network.load_state_dict(loaded.state_dict())
    # Training needs float32, but `from_pretrained` runs it in this type, and so does an audit.
    published = published_config(source, remedy)
    network.saved_dtype = published.get("dtype") or published.get("torch_dtype")
    return not absent


def _backbone(network: Any) -> set[str]:
    """The names of the weights that come before the head. A pooler is a part of the head."""
    base = network.base_model if network.base_model is not network else next(network.children())
    start = next(f"{name}." for name, child in network.named_children() if child is base)
    head = (f"{start}pooler.", f"{last_layer(network)}.")
    return {key for key in base.state_dict(prefix=start) if not key.startswith(head)}
