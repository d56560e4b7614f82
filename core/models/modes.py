"""Changes a model's mode for a block, and gives it back as it was."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import torch
from torch import fx, nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase

from ..errors import ToughenError
from ..runtime.devices import CPU
from ..runtime.patching import Settings, changed
from .devices import device_of

RNN_OPERATORS = ("lstm", "gru", "rnn_tanh", "rnn_relu")
# The thread that is working on each model and tensor, by its id.
_OWNERS: dict[int, int] = {}
_OWNERS_LOCK = threading.Lock()


@contextmanager
def exclusive(model: nn.Module) -> Iterator[None]:
    """Refuse a model that another thread is working on: each would undo the other's changes."""
    thread = threading.get_ident()
    ids = set(map(id, (model, *model.parameters(), *model.buffers())))
    with _OWNERS_LOCK:
        if any(_OWNERS.get(key, thread) != thread for key in ids):
            raise ToughenError(
                "Another thread is evaluating, attacking or training this model. Wait for it, or "
                "give each thread its own copy.deepcopy(model)."
            )
        taken = ids - _OWNERS.keys()
        _OWNERS.update(dict.fromkeys(taken, thread))
    try:
        yield
    finally:
        with _OWNERS_LOCK:
            for key in taken:
                del _OWNERS[key]


def modes_of(model: nn.Module) -> Settings:
    """The present values of all that `evaluating` and `frozen` change."""
    names = ("training", "dropout", "track_running_stats")
    found = [(m, name, vars(m)[name]) for m in model.modules() for name in names if name in vars(m)]
    return [*found, *((w, "requires_grad", w.requires_grad) for w in model.parameters())]


def train_except(model: nn.Module, held: Iterable[nn.Module]) -> nn.Module:
    """Put the model in train mode, but for these of its modules."""
    model.train()
    for module in held:
        module.training = False
    return model


def mixes_samples(model: nn.Module) -> bool:
    """Whether, in its present mode, the model normalises with the statistics of its batch."""
    norms = (module for module in model.modules() if isinstance(module, _BatchNorm))
    return any(norm.training or norm.running_mean is None for norm in norms)


def buffer_copies(model: nn.Module) -> Settings:
    """The settings, for `changed`, under which passes move only copies of the buffers."""
    named = [(m, *pair) for m in model.modules() for pair in m.named_buffers(recurse=False)]
    return [(module, name, buffer.clone()) for module, name, buffer in named]


@contextmanager
def statistics_held(model: nn.Module) -> Iterator[None]:
    """Let train-mode passes use batch statistics without moving the running ones."""
    norms = [m for m in model.modules() if isinstance(m, _NormBase) and m.training]
    with changed([(norm, "track_running_stats", False) for norm in norms]):
        yield


def rewindable_dropout(model: nn.Module) -> AbstractContextManager[None]:
    """For passes that must share their masks. cuDNN's recurrent layers keep a generator of their
    own, which can't be rewound, so a model that has dropout in one does without cuDNN.
    """
    layers = (m for m in model.modules() if isinstance(m, nn.RNNBase) and m.training)
    affected = any(layer.dropout and layer.num_layers > 1 for layer in layers)
    return changed([(torch.backends.cudnn, "enabled", False)] if affected else [])


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Put a model in eval mode, then give each module its own mode back."""
    # Frozen and exported models have no mode to change.
    moded = [module for module in model.modules() if hasattr(module, "training")]
    with changed([(module, "training", module.training) for module in moded]):
        with suppress(NotImplementedError):
            model.eval()
        # cuDNN differentiates a recurrent layer only in train mode; without dropout that is equal.
        recurrent = [m for m in model.modules() if isinstance(m, nn.RNNBase)]
        training: Settings = [(layer, "training", True) for layer in recurrent]
        if device_of(model) != CPU and any(map(_is_traced_rnn, model.modules())):
            training.append((torch.backends.cudnn, "enabled", False))
        with changed(training + [(layer, "dropout", 0.0) for layer in recurrent]):
            yield


def _is_traced_rnn(module: nn.Module) -> bool:
    """Whether it is a saved graph with a recurrent operator, whose mode can't be changed."""
    if isinstance(module, torch.jit.ScriptModule) and hasattr(module, "graph"):
        graph: Any = module.inlined_graph
        return any(graph.findNode(f"aten::{name}") for name in RNN_OPERATORS)
    nodes = module.graph.nodes if isinstance(module, fx.GraphModule) else ()
    return any(getattr(node.target, "_opname", None) in RNN_OPERATORS for node in nodes)


@contextmanager
def frozen(model: nn.Module) -> Iterator[None]:
    """Hold weights and running statistics still, so that passes serve an attack alone."""
    learning = [(weight, "requires_grad", False) for weight in model.parameters()]
    with changed(learning), statistics_held(model):
        yield
