"""`machmeter run` registers this machine, runs asv, publishes, and says what changed."""

import io
import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable
from contextlib import ExitStack, redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer
from asv import console, util
from asv.config import Config

from machmeter.asv_glue.project import ASV, load_config, load_plugins, register_machine
from machmeter.cli import options
from machmeter.core.catalogue import catalogue
from machmeter.core.errors import Failed
from machmeter.fleet.here import measure_previous_commits
from machmeter.report.progress import Progress
from machmeter.report.run_log import RunLog
from machmeter.results.commits import Repository
from machmeter.results.files import require_room, wait_for_lock
from machmeter.results.record import Record
from machmeter.results.store import Store
from machmeter.runner.processes import process_tree, wait_watching

if TYPE_CHECKING:
    from machmeter.results.changes import Searched

MOST_CHANGES = 20


def run(context: typer.Context, isolated: options.Isolated = False) -> None:
    """Register this machine, run asv and publish. Arguments, such as a range, go to `asv run`."""
    from asv.commands import make_argparser

    from machmeter.asv_glue.patches import TRIAL_VARIABLE

    conf, arguments = load_config(), context.args
    asked = make_argparser()[0].parse_args(["run", *arguments])
    register_machine(asked.machine)
    options.announce_isolation(isolated)
    _warn_of_uncommitted_changes(conf)
    arguments = arguments if asked.bench else ["--bench", catalogue().core_set, *arguments]
    is_trial, is_verbose = asked.dry_run or asked.quick, asked.verbose or asked.show_stderr
    logged = Path(conf.env_dir, "trial.log" if is_trial else "run.log")
    shown = {"shows_rows": is_trial or is_verbose, "shows_asv": is_verbose}
    with ExitStack() as undo:
        if is_trial:
            folder = undo.enter_context(tempfile.TemporaryDirectory(prefix="machmeter-"))
            os.environ[TRIAL_VARIABLE] = folder
        else:  # the plugin guards the build. This keeps two runs from writing the pages at once.
            lock = wait_for_lock(logged.with_name("machmeter-run.lock"), "another `machmeter run`")
            undo.callback(lock.release)
        store, repository = Store(folder if is_trial else conf.results_dir), Repository(conf)
        logged.parent.mkdir(parents=True, exist_ok=True)
        file = undo.enter_context(logged.open("wb", buffering=0))
        with Progress("Rows measured", stderr=False) as progress:
            log = RunLog(file, progress, lambda commit: repository.commit(commit).subject, **shown)
            status = _run_asv(arguments, store, log, progress)
        print(*log.summary(), sep="\n")
        if has_results := not is_trial and store.asv_names():
            measure_previous_commits(conf, log.records)
            _publish(conf, store, repository, log)
    print(f"\nLog:     {logged.resolve()}")
    if has_results:
        print(f"Results: {store.folder.resolve()}; `machmeter report` prints them")
        print(f"Pages:   {Path(conf.html_dir).resolve()}, with overview/index.html")
        print(f"To view them: {Path(sys.executable).with_name('asv')} preview --browser")
    if status != 0:
        print("The run had failures; the log describes each.")
    raise typer.Exit(status or int(not (is_trial or has_results)))


def _run_asv(arguments: list[str], store: Store, log: RunLog, progress: Progress) -> int:
    """Shows records as they arrive, because asv itself is silent until a whole class is done."""
    store.folder.mkdir(parents=True, exist_ok=True)
    arrivals, lock = store.follow(), threading.Lock()

    def show(asv_lines: Iterable[bytes] = ()) -> None:
        with lock, suppress(OSError):  # `watch` names a full disk
            for record in arrivals():
                log.add_record(record)
            for line in asv_lines:
                log.add_line(line.decode(errors="replace").removesuffix("\n"))

    def relay() -> None:
        for line in asv.stdout or ():
            show([line])
        show()

    def watch() -> None:
        require_room(store.folder)
        show()
        progress.update()

    command = [*ASV, "run", "--record-samples", *arguments]
    with (
        ExitStack() as afterwards,  # even after an interruption, the relay ends before its log
        process_tree(command, stdin=None, stdout=subprocess.PIPE) as asv,
    ):
        (relaying := threading.Thread(target=relay, daemon=True)).start()
        afterwards.callback(relaying.join)
        wait_watching(asv, watch)
    if asv.returncode not in (0, 2):  # with 2, asv went on to the end
        print(*log.last_lines, sep="\n")
    return asv.returncode


def _publish(conf: Any, store: Store, repository: Repository, log: RunLog) -> None:
    """It runs in this process, so that one search serves both the last table and the pages."""
    from asv.commands.publish import Publish

    from machmeter.results.changes import search  # the step detector is slow to import

    conf.searched = search(store, repository, on_branches := repository.on_branches())
    _print_changes(conf.searched, on_branches, log.records)
    multiprocessing.set_start_method("fork", force=True)  # asv's pool then imports nothing again
    try:
        with redirect_stdout(said := io.StringIO()):
            console.log.enable()
            Publish.run(load_plugins(conf), pull=False)
    except util.UserError as error:
        raise Failed(str(error)) from None
    log.add_line(said.getvalue())


def _print_changes(searched: "Searched", on_branches: set[str], measured: list[Record]) -> None:
    if not (rows := {each.job.key for each in measured if each.status != "skipped"}):
        return
    from machmeter.report.changes import print_changes

    places = {(each.machine, each.environment) for each in measured}
    commits, found, caveats = {each.commit for each in measured}, [], []
    if others := commits - on_branches:
        caveats.append(f"{min(others)[:8]} is off the branch's line; see `machmeter gate`.")
    for track, changes in searched:
        if (track.machine, track.environment) in places:
            found += [  # a commit that did not build has no records, but the one that mends it has
                c
                for c in changes.found
                if c.commit.hash in commits
                or (not c.step and c.undone_by and c.undone_by.hash in commits)
            ]
            caveats += changes.caveats(rows)
    if found[MOST_CHANGES:]:
        more = len(found) - MOST_CHANGES
        caveats.append(f"{more} more are in `machmeter report --changes`.")
    first = sorted(found, key=lambda c: (bool(c.undone_by), not c.is_pressing, -c.weight))
    shown = {id(c) for c in first[:MOST_CHANGES]}
    print()
    print_changes([c for c in found if id(c) in shown], "table", caveats)


def _warn_of_uncommitted_changes(conf: Config) -> None:
    if not Path(conf.repo).is_dir():
        return
    # At the top of a repository, new files are as likely to be the benchmarks' own.
    where = (
        ["--", conf.repo_subdir]
        if conf.repo_subdir
        else ["-uno", "--", ".", f":!{conf.benchmark_dir}"]
    )
    status = ["git", "status", "--porcelain", *where]
    if subprocess.run(status, cwd=conf.repo, capture_output=True, check=False).stdout:
        print(
            f"Note: asv measures commits, so it misses your changes in {conf.repo_subdir or '.'}/."
        )
