"""Makes commits and runs machmeter's commands in a study's own repository."""

import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from machmeter.results.commits import git

AUTHOR = ("-c", "user.name=machmeter", "-c", "user.email=machmeter@localhost")


class Ran(NamedTuple):
    status: int
    output: str
    seconds: float


def commit_all(root: Path, subject: str) -> None:
    git(root, "add", "--all")
    git(root, *AUTHOR, "commit", "--message", subject)


def machmeter(root: Path, *arguments: str, with_errors: bool = False) -> Ran:
    """What it prints is shown as it comes, so a study that is cut short still says something."""
    print("$ machmeter", *arguments, file=sys.stderr, flush=True)
    start, command, output = time.monotonic(), [sys.executable, "-m", "machmeter", *arguments], ""
    errors = subprocess.STDOUT if with_errors else None
    with subprocess.Popen(
        command, cwd=root, text=True, stdout=subprocess.PIPE, stderr=errors
    ) as it:
        for line in it.stdout or ():
            print(line, end="", file=sys.stderr, flush=True)
            output += line
    return Ran(it.returncode, output, time.monotonic() - start)
