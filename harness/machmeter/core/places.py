"""Where things lie while asv measures a commit. The plugin tells the workers."""

import json
import os
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

PLACES_VARIABLE = "MACHMETER_PLACES"
GATE_VARIABLE = "MACHMETER_GATE"  # under the gate, the command that compares the same two sides


class Places(NamedTuple):
    tree: str
    """The user's checkout."""
    benchmarks: str
    site_packages: str
    installed: list[str]
    """The files and folders there that came with the commit."""
    other_copies: Sequence[str] = ()
    """The caller's Python has the project too, and this is that copy's metadata."""
    of_dependencies: Sequence[str] = ()
    """These of the `installed` are libraries that the project needs."""
    own_benchmarks: str = ""
    """The commit has its benchmarks here, if they differ from the working tree's."""
    is_old: bool = False
    """The commit is not the one that the working tree's benchmarks were written for."""
    prefers_own: bool = False
    """It is a side of a gate whose two sides have different benchmarks."""
    base: str = ""
    """It is a side of a gate, whose base is this commit."""
    head: str = ""
    """It is the base of a gate, whose head is this commit."""

    @staticmethod
    def given() -> "Places | None":
        described = os.environ.get(PLACES_VARIABLE)
        return Places(**json.loads(described)) if described else None


files_read: set[str] = set()


def note_files_read() -> None:
    """Under the gate, as both sides may read one file of the checkout, such as a tuned table.

    The hook costs host time and cannot be removed, so stored rows do without it.
    """

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], str | bytes | os.PathLike):
            files_read.add(os.path.abspath(os.fsdecode(arguments[0])))  # noqa: PTH100

    if GATE_VARIABLE in os.environ:
        sys.addaudithook(note)
