"""Processes for the tests, forked from a server that has imported the libraries once.

Importing them takes a new interpreter about ten seconds. The server has run nothing, so its
children have none of the tests' patches or state.
"""

import gc
import multiprocessing
import os
import runpy
import sys
import tempfile
from pathlib import Path
from subprocess import CompletedProcess

PRELOADED = ["toughen.core.studies.workers", "toughen.reports", "toughen.adapters.timeseries"]
PRELOADED += ["pytest", "torch._dynamo"]
FORKS = "forkserver" in multiprocessing.get_all_start_methods()


def start(function, *arguments):
    """A running process. `function` must be importable, so it can't come from a test's module."""
    context = multiprocessing.get_context("forkserver" if FORKS else "spawn")
    context.set_forkserver_preload(PRELOADED)
    process = context.Process(target=_call, args=(dict(os.environ), function, arguments))
    process.start()
    return process


def finish(*processes, timeout=400):
    """Their exit codes. One that takes longer is killed."""
    try:
        for process in processes:
            process.join(timeout)
    finally:
        for process in processes:
            process.kill()
            process.join()
    return [process.exitcode for process in processes]


def python(*arguments):
    """What `python SCRIPT ...` or `python -m MODULE ...` prints. It must succeed."""
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("stdout", "stderr")]
        (code,) = finish(start(_main, [str(a) for a in arguments], files))
        done = CompletedProcess(arguments, code, *(file.read_text("utf-8") for file in files))
    assert done.returncode == 0, done.stderr
    return done


def undrawn_command(*arguments):
    """`python -m toughen.cli`, whose study renders no figures."""
    from helpers import undrawn_report
    from toughen.cli import study

    study.write_report = undrawn_report
    _main(["-m", "toughen.cli", *map(str, arguments)])


def _call(environment, function, arguments):
    gc.freeze()
    os.environ.clear()
    os.environ.update(environment)
    function(*arguments)


def _main(arguments, files=()):
    for descriptor, file in enumerate(files, 1):
        with file.open("w") as opened:
            os.dup2(opened.fileno(), descriptor)
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments
        runpy.run_path(sys.argv[0], run_name="__main__")
