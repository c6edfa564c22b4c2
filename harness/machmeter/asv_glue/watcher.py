"""Runs a build with watcher.c preloaded, and gives what its programs asked for."""

import functools
import os
import subprocess
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import patch

SLOTS = 2**20
# ldconfig reads only its own index. sccache runs the preprocessor with the build's variables.
HARMLESS = {"ldconfig", "ldconfig.real", "sccache"}
# These hand the work to a server, or call the kernel themselves.
UNWATCHABLE = {"bazel", "bazelisk", "buck2", "docker", "go", "podman", "ssh", "zig"}


@dataclass
class Trace:
    began: int = 0
    """It is by the clock of the files."""
    blind: str = ""
    """This says why the rest may be incomplete."""
    commands: list[str] = field(default_factory=list)
    opened: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    """Each path has places in `commands`. Folders, git's files and READMEs have every reader."""
    sought: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    online: set[str] = field(default_factory=set)
    """These programs tried to reach a server."""


def traced(run: Callable[[], None], commands: int) -> Trace:
    """Each of the commands that `run` starts must show itself, so silence proves nothing."""
    with tempfile.TemporaryDirectory(prefix="machmeter-") as folder:
        library, log, seen = (Path(folder, f"watcher.so{end}") for end in ("", ".log", ".seen"))
        try:
            library.write_bytes(_compiled(os.getpid()))
        except (OSError, subprocess.CalledProcessError):
            run()
            return Trace(blind="watching it needs a C compiler, cc")
        seen.write_bytes(bytes(8 * SLOTS))
        log.touch()
        began = log.stat().st_ctime_ns
        with patch.dict(os.environ, LD_PRELOAD=f"{library} {os.environ.get('LD_PRELOAD', '')}"):
            run()
        if not log.exists():
            return Trace(blind="the log of its reads could not be written")
        return _parsed(os.fsdecode(log.read_bytes()), commands, began)


@functools.cache
def _compiled(parent: int) -> bytes:
    options = ["-shared", "-fPIC", f"-DSLOTS={SLOTS}", f"-DPARENT={parent}"]
    with tempfile.TemporaryDirectory() as folder:
        command = ["cc", *options, str(Path(__file__).with_suffix(".c")), "-ldl"]
        subprocess.run(command, cwd=folder, capture_output=True, check=True)
        return Path(folder, "a.out").read_bytes()


def _parsed(log: str, commands: int, began: int) -> Trace:
    trace, places, launched, on_top = Trace(began), dict[str, int](), Counter[str](), set()
    for line in log.split("\0")[:-1]:
        kind, (program, _, text) = line[0], line[1:].partition(" ")
        if kind in "cC":
            places[program] = len(trace.commands)
            trace.commands.append(text)
            on_top |= {program} if kind == "C" else set()
        elif kind in "+-":
            launched[text] += 1 if kind == "+" else -1
        elif kind in "rl":
            trace.opened[text].add(places.get(program, 0))
        else:
            {"s": trace.sought, "w": trace.written, "n": trace.online}[kind].add(text)
    trace.online -= HARMLESS
    if unseen := ({*+launched} - HARMLESS) | (launched.keys() & UNWATCHABLE):
        trace.blind = f"what {min(unseen)} reads cannot be watched"
    elif len(on_top) < commands:
        trace.blind = "its command could not be watched"
    return trace
