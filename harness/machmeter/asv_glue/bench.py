"""`make bench`: registers this machine, runs asv with a line for each row, and publishes."""

import json
import subprocess
import sys
import threading
from pathlib import Path

from asv import util
from asv.config import Config
from asv.machine import Machine, MachineCollection

from machmeter.asv_glue import records

ASV = [sys.executable, "-m", "asv"]
POLL_SECONDS = 0.5
CORE_SET = r"^(?!(upstream|workloads|cliffs)\.)"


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

    def follow(self, done: threading.Event) -> None:
        while not done.wait(POLL_SECONDS):
            self.show()

    def show(self, asv_output: str = "") -> None:
        with self._lock:
            for path in self._folder.glob("*.jsonl"):
                for line in self._new_lines(path):
                    row = json.loads(line)
                    outcome = row["status"]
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
    return asv.returncode


def main(arguments: list[str]) -> int:
    conf = Config.load()
    register_machine()
    changes = ["git", "status", "--porcelain", "--", conf.repo_subdir or "."]
    if subprocess.run(changes, cwd=conf.repo, capture_output=True, check=False).stdout:
        print(f"Note: asv measures commits, so it misses your changes in {conf.repo_subdir}/.")
    if not any(argument.startswith(("-b", "--bench")) for argument in arguments):
        arguments = ["--bench", CORE_SET, *arguments]
    status = run_with_progress(conf, arguments)
    if not any(Path(conf.results_dir).glob("*/*-*.json")):
        return status or 1
    published = subprocess.run([*ASV, "publish"], check=False).returncode
    print(f"\nResults: {Path(conf.results_dir).resolve()}")
    if published == 0:
        print(f"Pages:   {Path(conf.html_dir).resolve()}")
        print(f"To view them: {Path(sys.executable).with_name('asv')} preview --browser")
    if status != 0:
        print("The run had failures; each is described above.")
    return status or published


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
