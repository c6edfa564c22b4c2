"""`machmeter run`: registers this machine, runs asv with a line for each row, and publishes."""

import json
import subprocess
import sys
import threading
from pathlib import Path

from asv import util
from asv.config import Config
from asv.machine import Machine, MachineCollection

from machmeter.asv_glue import records
from machmeter.asv_glue.project import load_config
from machmeter.asv_glue.selection import CORE_SET

ASV = [sys.executable, "-m", "asv"]
POLL_SECONDS = 0.5


def register_machine() -> None:
    """Like `asv machine --yes`, but an entry that the user has is kept."""
    name = Machine.get_unique_machine_name()
    try:
        MachineCollection.load(name)
    except util.UserError:
        MachineCollection.save(name, Machine.get_defaults())


class Progress:
    """Prints records as they arrive. asv itself is silent until a whole class is done."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._read = {path: path.stat().st_size for path in folder.glob("*.jsonl")}
        self._lock = threading.Lock()
        self.skipped: dict[str, dict[str, None]] = {}

    def follow(self, done: threading.Event) -> None:
        while not done.wait(POLL_SECONDS):
            self.show()

    def show(self, asv_output: str = "") -> None:
        with self._lock:
            for path in self._folder.glob("*.jsonl"):
                for line in self._new_lines(path):
                    row = json.loads(line)
                    if (outcome := row["status"]) == "skipped":
                        self.skipped.setdefault(row["message"], {})[row["implementation"]] = None
                        continue
                    if outcome == "ok":
                        notes = ", ".join([row["method"], *row["flags"]])
                        outcome = f"{util.human_time(row['seconds'])} ({notes})"
                    family = row["benchmark"].rpartition(".")[0]
                    print(f"    {family} {row['case']} {row['implementation']}: {outcome}")
            print(asv_output, end="", flush=True)

    def _new_lines(self, path: Path) -> list[bytes]:
        start = self._read.get(path, 0)
        if path.stat().st_size == start:
            return []
        *whole, unfinished = (text := path.read_bytes()[start:]).split(b"\n")
        self._read[path] = start + len(text) - len(unfinished)
        return whole


def run_with_progress(conf: Config, arguments: list[str]) -> int:
    progress, done = Progress(records.folder(conf.results_dir)), threading.Event()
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


def main(arguments: list[str]) -> int:
    conf = load_config()
    register_machine()
    _warn_of_uncommitted_changes(conf)
    if not any(argument.startswith(("-b", "--bench")) for argument in arguments):
        arguments = ["--bench", CORE_SET, *arguments]
    status = run_with_progress(conf, arguments)
    if not any(Path(conf.results_dir).glob("*/*-*.json")):
        return status or 1
    published = subprocess.run([*ASV, "publish"], check=False).returncode
    print(f"\nResults: {Path(conf.results_dir).resolve()}")
    if published == 0:
        print(f"Pages:   {Path(conf.html_dir).resolve()}, with overview/index.html")
        print(f"To view them: {Path(sys.executable).with_name('asv')} preview --browser")
    if status != 0:
        print("The run had failures; each is described above.")
    return status or published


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
