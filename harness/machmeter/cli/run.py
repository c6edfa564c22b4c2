"""`machmeter run` registers this machine, runs asv with a line for each row, and publishes."""

import subprocess
import sys
import threading
from pathlib import Path

import typer
from asv import util
from asv.config import Config

from machmeter.asv_glue.project import ASV, load_config, register_machine
from machmeter.asv_glue.selection import CORE_SET
from machmeter.results.rows import SUFFIX
from machmeter.results.store import Store

POLL_SECONDS = 0.5


def run(context: typer.Context) -> None:
    """Register this machine, run asv and publish. Arguments, such as a range, go to `asv run`."""
    conf, arguments = load_config(), context.args
    register_machine()
    _warn_of_uncommitted_changes(conf)
    if not any(argument.startswith(("-b", "--bench")) for argument in arguments):
        arguments = ["--bench", CORE_SET, *arguments]
    status = _run_asv(store := Store(conf.results_dir), arguments)
    if not store.result_names():
        raise typer.Exit(status or 1)
    published = subprocess.run([*ASV, "publish"], check=False).returncode
    print(f"\nResults: {store.folder.resolve()}")
    if published == 0:
        print(f"Pages:   {Path(conf.html_dir).resolve()}, with overview/index.html")
        print(f"To view them: {Path(sys.executable).with_name('asv')} preview --browser")
    if status != 0:
        print("The run had failures; each is described above.")
    raise typer.Exit(status or published)


class Progress:
    """Prints records as they arrive, because asv itself is silent until a whole class is done."""

    def __init__(self, store: Store) -> None:
        self._arrivals, self._lock = store.follow(), threading.Lock()
        self.skipped: dict[str, dict[str, None]] = {}

    def follow(self, done: threading.Event) -> None:
        while not done.wait(POLL_SECONDS):
            self.show()

    def show(self, asv_output: str = "") -> None:
        with self._lock:
            for record in self._arrivals():
                benchmark, case, name = record.job.key
                if record.status == "skipped":
                    self.skipped.setdefault(record.message, {})[name] = None
                    continue
                outcome: str = record.status
                if record.seconds:
                    notes = ", ".join([str(record.method), *record.flags])
                    outcome = f"{util.human_time(record.seconds)} ({notes})"
                print(f"    {benchmark.removesuffix(SUFFIX)} {case} {name}: {outcome}")
            print(asv_output, end="", flush=True)


def _run_asv(store: Store, arguments: list[str]) -> int:
    progress, done = Progress(store), threading.Event()
    threading.Thread(target=progress.follow, args=[done], daemon=True).start()
    command = [*ASV, "run", "--record-samples", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as asv:
        for line in asv.stdout or ():
            progress.show(line)
    done.set()
    progress.show()
    for reason, names in progress.skipped.items():
        print(f"Skipped, {', '.join(names)}: {reason}")
    return asv.returncode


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
