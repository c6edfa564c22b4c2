"""One made-up history with everything that a report must show."""

import subprocess
from types import SimpleNamespace

from studies.made_up_history import MACHINE, write_history

from asv_project import MACHMETER
from machmeter.asv_glue.records import NO_CAUSE

SUBJECT = """=1+1 </script><img src=x onerror=alert(1)> <a href="//x.test">a</a> | *b* é"""
NAME = "@<i>ours</i> & 'co'"
DRIVER, METHOD, TIMER, FAILED, FLAGGED, NEWEST = range(2, 8)  # places in the history


def edit(place, record):
    ours, case = record["implementation"] == NAME, record["case"]
    if place >= DRIVER:
        record["versions"] = record["versions"] | {"driver": "2"}
    if place >= METHOD:
        record["version"] = "2.1"
    if place >= TIMER and record["implementation"] == "cupy":
        record["method"] = "gated"
    if ours and (place, case) in ((FAILED, "size1"), (NEWEST, "size2")):
        record.update(status="wrong", message="worst element <b>out[1, 2]</b>")
    if ours and (place, case) in ((FLAGGED, "size1"), (NEWEST, "size3")):
        record["flags"] = ["throttled"]
    if record["implementation"] == "absent":
        record.update(status="skipped", message="it is not installed")
        if place == 0:
            record.update(status="error", message=NO_CAUSE)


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
        done = subprocess.run(
            [*MACHMETER, "report", *arguments], cwd=root, capture_output=True, text=True
        )
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    return SimpleNamespace(root=root, commits=commits, report=report)
