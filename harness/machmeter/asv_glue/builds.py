"""Builds each source once. Every command and clone of one user shares the cache of wheels."""

import json
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import platformdirs
from asv import util

from machmeter.asv_glue.build_errors import say_once
from machmeter.asv_glue.build_reads import (
    Files,
    Needs,
    file_that_names,
    files_of,
    has_pinned_downloads,
    needs_of,
)
from machmeter.asv_glue.project import commands_in
from machmeter.asv_glue.toolchain import hashed
from machmeter.asv_glue.watcher import traced
from machmeter.core.errors import BadInput
from machmeter.results.build_products import LONG_AGO
from machmeter.results.commits import git
from machmeter.results.files import wait_for_lock

IGNORES = ("/docs/", "/tests/", "/benchmarks/", "/.github/", "/.machmeter/", "*.md")
# A new file of another kind may be one that the build looked for, such as an optional header.
NEVER_SOUGHT = (".py", ".md", ".rst", ".ipynb", ".yml", ".yaml", ".png", ".jpg", ".svg")
BLAMES_THE_WATCHER = re.compile(r"watcher\.so|LD_PRELOAD|ASan runtime")
DOWNLOADED = (
    "the build may download something, so the next command will build it again; if its downloads "
    'never change, set "build_downloads_are_pinned": true in asv.conf.json'
)
GIGABYTES = 20
SUBMODULE_MODE = "160000"
_failures: dict[str, util.ProcessError] = {}  # asv comes back to a commit several times


@dataclass(frozen=True)
class Build:
    conf: Any
    checkout: Path
    """It lies within its environment's folder."""
    output: Path
    toolchain: str
    run: Callable[[], None]
    """This runs the project's commands, which fill the output."""
    start_afresh: Callable[[], None]
    """This puts the checkout back as it was."""

    def provide(self) -> Needs | None:
        """It gives what the output depends on beside the key, if that is known."""
        ignored = self._ignored(files := files_of(self.checkout))
        source = [
            name if name in ignored else (name, blob)
            for name, blob in files.items()
            if not (name in ignored and name.endswith(NEVER_SOUGHT))
        ]
        key = hashed(Needs._fields, self.toolchain, self._commands(), source)
        cache = Cache(self.conf)
        with cache.locked(key):
            if found := cache.fetch(key, self.checkout, self.output):
                return found
            if (whole := hashed(key, files)) in _failures:
                raise _failures[whole]
            try:
                needs = self._watched({name: files[name] for name in ignored})
            except util.ProcessError as error:
                _failures[whole] = error
                raise
            if not any(self.output.iterdir()):  # the install builds, and that is not watched
                return None
            if isinstance(needs, str):
                say_once(f"the build is not kept, since {needs}")
                return None
            if name := file_that_names(self.checkout.parent, self.output):
                say_once(f"the build is not kept, since {name} refers to the folder it was made in")
            else:
                cache.keep(key, needs, self.output)
            if needs.downloaded_in and not has_pinned_downloads(self.conf):
                say_once(DOWNLOADED)
            return needs

    def _watched(self, ignored: Files) -> Needs | str:
        # git reads a file that is as new as its index, and setuptools-scm runs `git status`.
        for name in ignored:
            os.utime(self.checkout / name, (LONG_AGO, LONG_AGO), follow_symlinks=False)
        git(self.checkout, "update-index", "-q", "--ignore-submodules", "--refresh")
        given = self.conf.build_command  # asv's default has two
        commands = 2 if given is None else len(commands_in(given))
        try:
            return needs_of(traced(self.run, commands), self.checkout, ignored, self.output)
        except util.ProcessError as error:
            if not BLAMES_THE_WATCHER.search(f"{error.stdout}{error.stderr}"):
                raise
        self.start_afresh()  # make would trust a half-written file
        shutil.rmtree(self.output)
        self.output.mkdir()
        self.run()
        return "it fails while it is watched"

    def _commands(self) -> list[object]:
        commands = str(self.conf.build_command)
        commit = "{commit}" in commands and git(self.checkout, "rev-parse", "HEAD")
        return [commands, commit, "{conf_dir}" in commands and Path.cwd()]

    def _ignored(self, files: Files) -> Collection[str]:
        patterns = getattr(self.conf, "build_ignores", IGNORES)
        if not (isinstance(patterns, list | tuple) and all(isinstance(p, str) for p in patterns)):
            raise BadInput('asv.conf.json: build_ignores must be a list, as in ["/docs/", "*.md"]')
        if not patterns:
            return ()
        matching = git(self.checkout, "ls-files", "-zci", *(f"--exclude={p}" for p in patterns))
        return {n for n in matching.split("\0")[:-1] if not files[n].startswith(SUBMODULE_MODE)}


class Cache:
    """An entry holds a build's output, and what the build needed beside its key."""

    def __init__(self, conf: Any) -> None:
        self._conf = conf
        self._folder = platformdirs.user_cache_path("machmeter") / "builds"
        gigabytes = getattr(conf, "build_cache_gb", GIGABYTES)
        if not isinstance(gigabytes, int | float) or gigabytes < 0:
            raise BadInput(f"asv.conf.json: build_cache_gb must be a number, and not {gigabytes!r}")
        self._most_bytes = 1e9 * gigabytes * bool(getattr(conf, "build_cache_size", True))

    @contextmanager
    def locked(self, key: str) -> Iterator[None]:
        """A second process that needs the same source waits, and then finds the wheel."""
        lock = wait_for_lock(self._folder / "locks" / key, "a build of the same source")
        try:
            yield
        finally:
            lock.release()

    def fetch(self, key: str, checkout: Path, output: Path) -> Needs | None:
        with self._contents():
            for entry in self._newest_first(f"{key}-*") if self._most_bytes else ():
                needs = Needs(*json.loads((entry / "needs.json").read_bytes()))
                if needs.are_met(checkout, self._conf):
                    shutil.copytree(entry / "output", output, symlinks=True, dirs_exist_ok=True)
                    os.utime(entry)
                    return needs
        return None

    def keep(self, key: str, needs: Needs, output: Path) -> None:
        """The newest stays, whatever its size."""
        if not self._most_bytes:
            return
        with self._contents():
            shutil.rmtree(partial := self._folder / "partial", ignore_errors=True)
            (entries := self._folder / "entries").mkdir(exist_ok=True)
            room = self._most_bytes - _bytes_in(output)
            for entry in self._newest_first("*"):
                if (room := room - _bytes_in(entry / "output")) < 0:
                    shutil.rmtree(entry.rename(partial))  # so that no half of it is ever found
            try:
                shutil.copytree(output, partial / "output", symlinks=True)
                (partial / "needs.json").write_text(json.dumps(needs))
                partial.rename(entries / f"{key}-{hashed(needs)}")
            except OSError:
                shutil.rmtree(partial, ignore_errors=True)
                say_once(f"cannot keep the build in {self._folder}; XDG_CACHE_HOME can move that")

    def _newest_first(self, pattern: str) -> list[Path]:
        entries = (self._folder / "entries").glob(pattern)
        return sorted(entries, key=lambda each: -each.stat().st_mtime_ns)

    def _contents(self) -> filelock.BaseFileLock:
        return filelock.FileLock(self._folder / "locks" / "contents")


def _bytes_in(folder: Path) -> int:
    return sum(each.lstat().st_size for each in folder.rglob("*"))
