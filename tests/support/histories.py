"""One made-up history with everything that a report must show."""

from dataclasses import replace
from types import SimpleNamespace

from studies.made_up_history import MACHINE, write_history

from commands import machmeter
from machmeter.results.record import NO_CAUSE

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
        return replace(record, method="gated")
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


def eventful(root):
    subjects = [*(f"Commit {place}" for place in range(NEWEST)), SUBJECT]
    commits = write_history(root, subjects, 8, ("torch", "cupy", NAME, "absent"), edit)

    def report(*arguments, status=0):
        done = machmeter("report", *arguments, status=status, cwd=root)
        return done.stderr if status else done.stdout

    return SimpleNamespace(root=root, commits=commits, report=report)
