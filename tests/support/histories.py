"""Two made-up histories with everything that a report must show, and the real ones of releases."""

import json
import math
import random
import subprocess
from dataclasses import replace
from types import SimpleNamespace

import pytest
from studies.made_up_history import KERNEL, MACHINE, write_history

from commands import machmeter
from machmeter.results.record import NO_CAUSE
from support import ROOT

SUBJECT = """=1+1 </script><img src=x onerror=alert(1)> <a href="//x.test">a</a> | *b* é"""
NAME = "@<i>ours</i> & 'co'"
DRIVER, METHOD, TIMER, FAILED, FLAGGED, NEWEST = range(2, 8)  # places in the history


def edit(place, record):
    _, case, name = record.job.key
    if place >= DRIVER:
        record = replace(record, versions=record.versions | {"driver": "2"})
    if place >= METHOD:
        record = replace(record, version="2.1")
    if place >= TIMER and name == "cupy":
        return replace(record, method="stream")
    if name == NAME and (place, case) in ((FAILED, "size1"), (NEWEST, "size2")):
        return replace(record, status="wrong", message="worst element <b>out[1, 2]</b>")
    if name == NAME and (place, case) in ((FLAGGED, "size1"), (NEWEST, "size3")):
        return replace(record, flags=("throttled",))
    if name == "absent" and place == 0:
        return replace(record, status="error", message=NO_CAUSE)
    if name == "absent":
        return replace(record, status="skipped", message="it is not installed")
    return record


def copy_to_another_machine(root, commit, name):
    """One commit's results, without records."""
    source, target = (root / ".asv" / "results" / each for each in (MACHINE, name))
    target.mkdir()
    for path in (source / "machine.json", *source.glob(f"{commit[:8]}-*")):
        (target / path.name).write_text(path.read_text().replace(f'"{MACHINE}"', f'"{name}"'))


def example_history_of(release, folder):
    """A clone whose example history is as that release stored it."""
    if subprocess.run(["git", "cat-file", "-e", release], cwd=ROOT).returncode:
        pytest.skip("this checkout lacks the commits that were measured")
    subprocess.run(["git", "clone", "--quiet", "--shared", "-n", ROOT, folder], check=True)
    subprocess.run(["git", "checkout", "-q", release, "example-history"], cwd=folder, check=True)
    return folder / "example-history"


def eventful(root):
    subjects = [*(f"Commit {place}" for place in range(NEWEST)), SUBJECT]
    return _history(root, write_history(root, subjects, 8, ("torch", "cupy", NAME, "absent"), edit))


# The second history is long and noisy. Each change is at a place, in one case of "ours".
COMMITS = 120
GAP = range(70, 76)  # size4 is not measured at these
STEPS = {
    "size1": {30: 1.1, 50: 1 / 1.1},  # repaired
    "size2": {40: 1.02},  # with more registers
    "size3": {40: 1.3, 90: 0.9},  # partly repaired
    "size4": {72: 1.05},
    "size5": {60: 0.5},
    "size6": {COMMITS - 1: 1.03},
    "size11": {55: 1.2, 56: 1 / 1.2},  # one stray point
}
NEW_DRIVER, NEW_GPU = 100, 110  # they slow torch's size7 and size8
BROKEN_BUILD, WRONG, SKIPPED, THROTTLED = 20, 105, 115, 80
URL = "https://forge.test/commit/"


def planted(root):
    chance = random.Random(0)

    def edit(place, record):
        _, case, name = record.job.key
        factor = chance.gauss(1, 0.002)
        if place >= NEW_DRIVER:
            record.versions = record.versions | {"driver": "2"}
            factor *= 1.04 if (case, name) == ("size7", "torch") else 1
        if place >= NEW_GPU:
            record.card = replace(record.card, uuid="1")
            factor *= 1.04 if (case, name) == ("size8", "torch") else 1
        if place == BROKEN_BUILD:
            return replace(record, status="error", message=NO_CAUSE)
        if name == "ours":
            factor *= math.prod(by for at, by in STEPS.get(case, {}).items() if at <= place)
            if case == "size2" and place >= 40:
                record.kernels = (replace(KERNEL, registers=168, local_bytes=40),)
            if case == "size4" and place in GAP:
                return None
            if case == "size7" and place == THROTTLED:
                record.flags, factor = ("throttled",), 1.5
            if case == "size9" and place >= WRONG:
                return replace(record, status="wrong", message="worst element out[1, 2]")
            if case == "size10" and place >= SKIPPED:
                return replace(record, status="skipped", message="this commit has no matmul")
        return replace(record, seconds=record.seconds * factor)

    subjects = [f"Commit {place}" for place in range(COMMITS)]
    history = _history(root, write_history(root, subjects, 11, ("torch", "ours"), edit))
    conf = root / "asv.conf.json"
    conf.write_text(json.dumps(json.loads(conf.read_text()) | {"show_commit_url": URL}))
    return history


def _history(root, commits):
    def report(*arguments, status=0):
        done = machmeter("report", *arguments, status=status, cwd=root)
        return done.stderr if status else done.stdout

    return SimpleNamespace(root=root, commits=commits, report=report)
