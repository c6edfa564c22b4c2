"""Keeps both sides installed and imported, and has them take turns on the GPU."""

import copy
import functools
import importlib
import math
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

from asv import util
from asv.benchmarks import Benchmarks
from asv.console import log
from asv.environment import get_environments
from asv.repo import get_repo

from machmeter.asv_glue.build_errors import BuildFailed, first_error
from machmeter.asv_glue.project import load_plugins, take_turn
from machmeter.core import Job
from machmeter.core.errors import BadInput
from machmeter.core.flags import OTHER_TEST
from machmeter.core.text import printable_lines
from machmeter.gate.changed_tests import Both, chosen, needs_the_other_version
from machmeter.gate.packages import Package, Side, commit_of
from machmeter.gate.thresholds import Thresholds
from machmeter.gate.verdicts import LARGE
from machmeter.results.compare import FEWEST_PROCESSES
from machmeter.results.record import NO_CAUSE, Record, now
from machmeter.results.rows import RowName
from machmeter.runner.client import Client, Installed
from machmeter.runner.worker import Worker

HEADS_FOLDER = "head"  # within env_dir, for the head's environments
LONGEST_INSTALL_SECONDS = 7 * 24 * 3600  # asv applies the project's install_timeout
Pairs = dict[RowName, Both]


class Unbuilt(NamedTuple):
    cause: str
    log: Path


class Sides:
    """A side that did not build has no client, and none of its rows has a result."""

    def __init__(self, base: Client | Unbuilt, head: Client | Unbuilt, *, packages: bool) -> None:
        self.unbuilt = [each if isinstance(each, Unbuilt) else None for each in (base, head)]
        self._sides = [each if isinstance(each, Client) else None for each in (base, head)]
        self._rounds, self._has_packages, self._may_be_biased = 0, packages, set[RowName]()
        self._by_other_test: tuple[set[RowName], ...] = (set(), set())
        """Each side runs these tests in the version that is not today's."""
        self.versions: list[dict[str, str]] = [{}, {}]
        """A side may be meant to bring other libraries, so they are kept here, to be named."""

    @functools.cached_property
    def rows(self) -> dict[RowName, Job | None]:
        base, head = (side.rows() if side else {} for side in self._sides)
        for side in filter(None, self._sides):
            if not side.rows():
                print(printable_lines(side.printed), file=sys.stderr)
        if not (rows := head or base):
            raise BadInput("asv could not run the benchmarks; the cause is above")
        return rows | {  # a test that the head has lost, as opposed to a whole file
            row: job
            for row, job in base.items()
            if job and job.is_a_test and "::" in job.case.label and row not in rows
        }

    def round(self, thresholds: Thresholds, rows: Sequence[RowName]) -> Iterator[Both]:
        """Each side runs the rows in a new worker. They take turns to go first, against drift."""
        self._rounds += 1
        if self._rounds > FEWEST_PROCESSES and self._may_be_biased.intersection(rows):
            self._import_again()
        with ExitStack() as together:
            for side in filter(None, self._sides):
                together.enter_context(side.preparing(rows))
        pairs = self._measure_both(rows)
        if self._rounds == 1:
            pairs |= self._with_other_tests(pairs, thresholds)
        self._may_be_biased |= {row for row, pair in pairs.items() if _are_close(*pair)}
        return iter(pairs.values())

    def _measure_both(self, rows: Sequence[RowName]) -> Pairs:
        order = (1, 0) if self._rounds % 2 else (0, 1)
        records = {place: self._measure(place, rows) for place in order}
        return dict(zip(rows, zip(records[0], records[1], strict=True), strict=True))

    def _with_other_tests(self, todays: Pairs, thresholds: Thresholds) -> Pairs:
        """It settles which version of each changed test a side runs from now on."""
        if not (rows := [row for row in todays if needs_the_other_version(*todays[row])]):
            return {}
        self._by_other_test = {*rows}, {*rows}
        other = self._measure_both(rows)
        pairs = {row: chosen(todays[row], other[row], thresholds) for row in rows}
        self._by_other_test = tuple(
            {row for row in rows if OTHER_TEST in pairs[row][place].flags} for place in (0, 1)
        )
        return pairs

    def _import_again(self) -> None:
        """All of a side's workers inherit one layout of memory, which moves host times by 3%."""
        for step in (Client.restart, Client.rows):
            for side in filter(None, self._sides):
                step(side)

    def _measure(self, place: int, rows: Sequence[RowName]) -> list[Record]:
        side = self._sides[place]
        records = dict(side.run(rows, self._by_other_test[place])) if side else {}
        for record in records.values():
            record.time = now()
            self.versions[place] = {**record.versions, **record.fetched}
            if self._has_packages:
                record.versions = {}
        if side:
            side.rest()  # the other needs the GPU to itself
        failed = functools.partial(Record, status="error", message=NO_CAUSE)
        return [records.get(row) or failed(job=job) for row in rows if (job := self.rows[row])]


def _are_close(one: Record, other: Record) -> bool:
    if not (one.method == other.method == "host" and one.seconds and other.seconds):
        return False
    return 1e-6 < abs(math.log(one.seconds / other.seconds)) < math.log(LARGE)


def environments_of(conf: Any) -> list[str]:
    try:
        found = list(get_environments(load_plugins(conf), None))
    except (util.UserError, RuntimeError, ImportError) as error:
        raise BadInput(f"asv cannot set up what asv.conf.json asks for: {error}") from None
    if not found or any(each.tool_name != "shared-virtualenv" for each in found):
        raise BadInput("asv.conf.json: the gate needs a shared-virtualenv, as `init` sets up")
    return sorted(each.name for each in found)


@contextmanager
def both_sides(
    conf: Any, environment: str, base: Side, head: Side, *, own_adapters: bool
) -> Iterator[Sides]:
    print(f"machmeter: installing {base.short} and {head.short}", file=sys.stderr, flush=True)
    with ExitStack() as undo:
        installers = []
        one, other = (it.hash if (it := commit_of(each)) else "" for each in (base, head))
        for side, folder in ((base, Path(conf.env_dir)), (head, Path(conf.env_dir, HEADS_FOLDER))):
            take_turn(folder.resolve())
            (settings := copy.copy(conf)).env_dir = str(folder)
            if isinstance(side, Package):  # what it needs must not stay for the next commit
                settings.env_dir = undo.enter_context(tempfile.TemporaryDirectory(dir=folder))
            logged = folder / "install.log"
            places = {"prefers_own": own_adapters, "base": one, "head": other * (side is base)}
            install = functools.partial(_install, settings, environment, side, places, logged)
            installers.append(undo.enter_context(closing(Worker(install))))

        def started(installer: Worker[Installed | Unbuilt]) -> Client | Unbuilt:
            if isinstance(found := installer.call(timeout=LONGEST_INSTALL_SECONDS), Unbuilt):
                return found
            return undo.enter_context(closing(Client(found)))

        undo.callback((threads := ThreadPoolExecutor()).shutdown, wait=False)
        clients = threads.map(started, installers)
        importlib.import_module("scipy.stats")  # it takes a second, which is spare just now
        yield Sides(*clients, packages=any(isinstance(each, Package) for each in (base, head)))


def _install(
    conf: Any, environment: str, side: Side, places: dict[str, Any], logged: Path
) -> Installed | Unbuilt:
    with logged.open("w", encoding="utf-8") as file, redirect_stdout(file):
        log.enable()
        try:
            Benchmarks.check_tree(conf.benchmark_dir)
            (env,) = (each for each in get_environments(conf, None) if each.name == environment)
            env.create()
            repo, commit = (get_repo(conf), it.hash) if (it := commit_of(side)) else (None, "")
            if isinstance(side, Package):
                env.install_package(side.short, side.name, repo, commit)
            else:
                env.install_project(conf, repo, commit)
            installed: Installed = env.installed(**places)
            return installed
        except BuildFailed as error:
            return Unbuilt(error.cause, logged)
        except util.ProcessError as error:
            raise BadInput(f"cannot install {side.short}: {first_error(error)}") from None
        except util.UserError as error:
            raise BadInput(str(error)) from None
        finally:
            log.flush()
