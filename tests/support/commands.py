"""Runs a command as `python -m` would, but forked from a process that has imported torch."""

import gc
import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    ["machmeter.cli", "machmeter.gate.stages", "machmeter.runner.suite", "scipy.stats"]
)


def run_module(module, *arguments, cwd=None, env=None):
    """`env` holds changes to the environment."""
    argv = [module, *map(str, arguments)]
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("output", "errors")]
        settings = (argv, cwd or Path.cwd(), os.environ | (env or {}), paths)
        process = FORKS.Process(target=_run, args=settings)
        process.start()
        process.join()
        return subprocess.CompletedProcess(argv, process.exitcode, *map(Path.read_text, paths))


def machmeter(*arguments, status=0, cwd=None, **env):
    done = run_module("machmeter", *arguments, cwd=cwd, env=env)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def _run(argv, cwd, env, paths):
    gc.freeze()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for descriptor, path in enumerate(paths, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    sys.argv = argv
    runpy.run_module(argv[0], run_name="__main__", alter_sys=True)
