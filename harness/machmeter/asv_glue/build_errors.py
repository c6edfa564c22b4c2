"""Says what matters of a build, such as the one line in all that a failed one has printed."""

import os
import re
import sys

from asv import util

from machmeter.core.places import GATE_VARIABLE
from machmeter.core.text import printable
from machmeter.runner.repeat import trial_of

# In order of preference. pip's and setuptools' own lines only say that something else failed.
FIRST_OF = (
    r"^.+?(:\d+|\(\d+\)): (fatal |catastrophic )?error\b.*:.+",  # gcc, clang and nvcc
    r"^\S*(nvcc|ptxas|nvlink|cc1\w*|gcc|[cg]\+\+|clang\S*)(:| .*;)? +(fatal|error)\b.*:.+",
    r"^.*(undefined reference|multiple definition|ld: cannot find).+",
    r"^CMake Error.*\n.*",
    r"^(?!subprocess\.)[\w.]*(Error|Exception): .+",
    r"^(?i:error): (?!subprocess-exited|metadata-generation|Failed (to )?build).+",
    r"^fatal: .+",  # git
    r"^.+(?=\n\[end of output\])",  # what a script under pip said last, as with sys.exit("no nvcc")
)
CAUSES: dict[tuple[str, str], str] = {}  # by commit and environment, to be stored with the results
_said: set[str] = set()
COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")


class BuildFailed(util.ProcessError):
    """asv goes on to the next commit after this kind of error."""

    def __init__(self, error: util.ProcessError, checkout: str) -> None:
        super().__init__(error.args, error.retcode, error.stdout, error.stderr)
        self.cause = re.sub(r"^(\.\./)+", "", first_error(error).replace(f"{checkout}/", ""))


def announce(commit: str, environment: str, cause: str) -> None:
    """asv's own log has all that the build printed. The gate has its own place for this."""
    if GATE_VARIABLE not in os.environ and (commit, environment) not in CAUSES:
        CAUSES[commit, environment] = cause
        line = f"{commit[:8]} did not build: {cause}\n    To repeat it: {trial_of(commit)}"
        print(line, file=sys.stderr, flush=True)


def say_once(line: str) -> None:
    """A range of commits would repeat it for each."""
    if line not in _said:
        _said.add(line)
        print(f"machmeter: {line}", file=sys.stderr, flush=True)


def first_error(error: util.ProcessError) -> str:
    if error.retcode == util.TIMEOUT_RETCODE:
        return "it ran past the install_timeout of asv.conf.json, which is 600 s unless set"
    printed = COLOUR.sub("", f"{error.stdout}\n{error.stderr}")
    lines = [line.strip() for line in printed.splitlines() if line.strip()] or [str(error)]
    found = (re.search(pattern, "\n".join(lines), re.MULTILINE) for pattern in FIRST_OF)
    return printable(next((each[0].replace("\n", " ") for each in found if each), lines[-1]))
