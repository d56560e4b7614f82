"""Runs a command until it ends, and kills it with SIGKILL at each of the given moments.

    python killing.py MOMENTS run RECIPE KEY... --out FOLDER

MOMENTS is JSON: pairs of a kind and a count. The tries are forks, so that torch loads only once.
"""

import gc
import json
import os
import signal
import sys
from pathlib import Path

import torch
from matplotlib.figure import Figure

from toughen.cli.commands import app


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def half_written(path, content):
    with path.open("wb") as file:
        file.write(content[: len(content) // 2])
    die()


KINDS = {
    "step": (torch.optim.AdamW, "zero_grad", lambda *_: die()),
    "write": (Path, "write_bytes", half_written),
    "rename": (Path, "replace", lambda *_: die()),
}


def arm(kind, count):
    owner, name, strike = KINDS[kind]
    usual, left = getattr(owner, name), iter(range(count - 1, -1, -1))
    setattr(owner, name, lambda *given: (usual if next(left) else strike)(*given))


def attempt(moment):
    if (child := os.fork()) == 0:
        if moment:
            arm(*moment)
        os._exit(app(sys.argv[2:], standalone_mode=False) or 0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


if __name__ == "__main__":
    torch.set_num_threads(1)
    Figure.savefig = lambda *_, **__: None
    # A first step imports much, and would do so in every try.
    app(["check", *sys.argv[3 : sys.argv.index("--out")]], standalone_mode=False)
    gc.freeze()
    print(json.dumps([attempt(moment) for moment in [*json.loads(sys.argv[1]), None]]))
