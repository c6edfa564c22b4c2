"""A launcher runs jobs, and yields the index of each when it ends, however it ended."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import time
from collections import deque
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pynvml
import submitit

from machmeter.core.errors import BadInput
from machmeter.gpu import nvml
from machmeter.runner.processes import process_tree

Command = list[str]
LARGEST_ARRAY = 1000  # what Slurm allows by default
LONGEST_PAUSE = 30
# Each value, and the beginnings of the options that take its place.
SLURM_DEFAULTS = {
    "gres": ("gpu:1", ("gres", "gpus")),
    "cpus-per-task": ("2", ("cpus",)),
    "mem": ("16G", ("mem",)),
    "time": ("120", ("time",)),
}


def choose_launcher(*, local: bool, options: Sequence[str], most_at_once: int) -> "Local | Slurm":
    """`options` are NAME=VALUE for sbatch. With no value, one of the defaults is dropped."""
    if local or not shutil.which("sbatch"):
        if options:
            raise BadInput(
                "--slurm was given, but " + ("so was --local" if local else "there is no sbatch")
            )
        return Local(visible_gpus()[:most_at_once])
    given: dict[str, str | bool] = {}
    for option in options:
        # It goes into a batch script.
        if not (found := re.fullmatch(r"-*([a-z][a-z_-]*)(=[^\n\r]*)?", option.strip())):
            raise BadInput(f"--slurm takes an option such as partition=gpu, and not {option!r}")
        given[found[1].replace("_", "-")] = found[2][1:] if found[2] else True
    defaults = {
        name: value
        for name, (value, rivals) in SLURM_DEFAULTS.items()
        if not any(each.startswith(rivals) for each in given)
    }
    return Slurm({name: v for name, v in (defaults | given).items() if v}, most_at_once)


def visible_gpus() -> list[str]:
    """What to put in CUDA_VISIBLE_DEVICES for each. With no GPU there is one, the empty string."""
    if not nvml.gpu_is_present():
        return [""]
    if chosen := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return list(dict.fromkeys(each.strip() for each in chosen.split(",") if each.strip()))
    try:
        handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        return [str(pynvml.nvmlDeviceGetUUID(handle)) for handle in handles]
    except pynvml.NVMLError as error:
        raise BadInput(f"a GPU is present, but its driver does not answer: {error}") from None


@dataclass(frozen=True)
class Local:
    gpus: Sequence[str]

    def launch(self, commands: Sequence[Command], folder: Path) -> Generator[int]:
        waiting, idle = deque(enumerate(commands)), list(self.gpus)
        running: dict[str, tuple[int, subprocess.Popen[bytes], contextlib.ExitStack]] = {}
        with contextlib.ExitStack() as everything:
            while waiting or running:
                while waiting and idle:
                    (index, command), own = waiting.popleft(), idle.pop(0)
                    ending = everything.enter_context(contextlib.ExitStack())
                    env = os.environ | {"CUDA_VISIBLE_DEVICES": own}
                    process = ending.enter_context(process_tree(command, guarded=False, env=env))
                    running[own] = index, process, ending
                time.sleep(0.2)
                for own, (index, process, ending) in list(running.items()):
                    if process.poll() is not None:
                        ending.close()  # a killed job's children would still hold the GPU
                        del running[own]
                        idle.append(own)
                        yield index


def run_to_the_end(command: Command) -> int:
    """submitit asks Slurm for a warning before a time limit, and would act on it.

    A job has nothing to save at that point. If Slurm does end it, `fleet` sends it again.
    """
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    return subprocess.call(command)


@dataclass(frozen=True)
class Slurm:
    options: Mapping[str, str | bool]
    """These are sbatch's options, by their long names."""
    most_at_once: int

    def launch(self, commands: Sequence[Command], folder: Path) -> Generator[int]:
        for start in range(0, len(commands), LARGEST_ARRAY):
            for index in self._array(commands[start : start + LARGEST_ARRAY], folder):
                yield start + index

    def _array(self, commands: Sequence[Command], folder: Path) -> Generator[int]:
        executor = submitit.SlurmExecutor(folder / "slurm")
        executor.update_parameters(
            job_name="machmeter",
            time=None,  # submitit has defaults of its own for these two
            wckey=None,
            array_parallelism=self.most_at_once,
            additional_parameters={"chdir": str(Path.cwd()), **self.options},
        )
        try:
            jobs = executor.map_array(run_to_the_end, commands)
        except submitit.core.utils.FailedJobError:  # it has printed what sbatch said
            raise BadInput("Slurm refused the jobs; see --slurm") from None
        waiting = {job.job_id: index for index, job in enumerate(jobs)}
        try:
            pause = 1.0
            while waiting:
                time.sleep(pause)
                pause = min(pause * 1.1, LONGEST_PAUSE)
                # Not submitit's own watcher, which needs Slurm's accounting to notice a killed job.
                query = ["squeue", "--me", "--all", "--array", "--noheader", "--format=%i"]
                queue = subprocess.run(query, capture_output=True, text=True, check=False)
                if queue.returncode == 0:  # a busy controller may not answer
                    for job_id in sorted(waiting.keys() - queue.stdout.split()):
                        yield waiting.pop(job_id)
        finally:
            if waiting:
                subprocess.run(["scancel", *waiting], check=False)
