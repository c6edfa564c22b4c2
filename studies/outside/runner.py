"""Checks each subject in a process of its own, since a wrong kernel can end a CUDA context."""

import contextlib
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import torch
import torch._dynamo  # seconds of imports, which each process would otherwise repeat

from machmeter import check
from studies.outside.kernelbench import return_zeros
from studies.outside.subjects import Call, Subject

Result = dict[str, Any]
Options = dict[str, Any]  # for `check`
CACHE = Path(__file__).resolve().parents[2] / "build" / "outside"
MOST_BYTES = 78 * 2**30
DEPENDENCIES = {"fla-core": ["einops==0.8.2"]}


def requirements(subject: Subject) -> list[str]:
    package = subject.release.partition("==")[0]
    return [subject.release, *DEPENDENCIES.get(package, [])] if package else []


def folder_of(release: str) -> Path:
    return CACHE / release.replace("==", "-")


def install(release: str) -> None:
    if folder_of(release).exists():
        return
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:  # so that no half install is kept
        target = Path(scratch) / "target"
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        only = ["--no-deps", "--no-compile", "--only-binary=:all:", "--root-user-action=ignore"]
        if subprocess.call([*pip, *only, "--target", str(target), release]):
            sys.exit(f"pip could not install {release}")
        with contextlib.suppress(OSError):  # another study has just installed it
            target.rename(folder_of(release))


def stop_tuning() -> None:
    """An autotuner compiles up to 48 configurations, and again for each width that is probed."""
    from triton.runtime.autotuner import Autotuner

    prune = Autotuner.prune_configs
    Autotuner.prune_configs = lambda self, keywords: list(prune(self, keywords))[:1]


def judge(call: Call, options: Options) -> Result:
    start = time.monotonic()
    try:
        report = check(call.fn, *call.arguments, **options, **call.options)
        verdict, message = "passed", str(report)
    except AssertionError as wrong:
        verdict, message = "rejected", str(wrong)
    except Exception:
        verdict, message = "error", traceback.format_exc()
    return {"verdict": verdict, "message": message, "seconds": round(time.monotonic() - start, 2)}


def findings(subject: Subject, options: Options) -> Iterator[Result]:
    """Each part as soon as it is known, so that a crash in a second check loses only that."""
    sys.path[:0] = [str(folder_of(release)) for release in requirements(subject)]
    gpu = torch.cuda.is_available()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    if gpu:  # the same verdicts must hold on an H100
        total = torch.cuda.get_device_properties().total_memory
        torch.cuda.set_per_process_memory_fraction(min(MOST_BYTES / total, 1))
    try:
        with torch.device("cuda" if gpu else "cpu"):
            call = subject.make()
    except Exception:
        yield {"verdict": "error", "message": traceback.format_exc()}
        return
    torch.set_grad_enabled(not subject.whole_model)
    result = judge(call, options)
    yield result
    if gpu:
        yield {"peak_gib": round(torch.cuda.max_memory_allocated() / 2**30, 2)}
    if result["verdict"] != "passed":
        return
    if not subject.whole_model:
        yield {f"warm_{key}": value for key, value in judge(call, options).items()}
        return
    assert isinstance(call.fn, torch.nn.Module)
    return_zeros(call.fn)
    zeros = judge(call, options)
    if zeros["verdict"] == "passed" and "constant" in zeros["message"]:
        zeros["verdict"] = "constant"
    yield {f"zeros_{key}": value for key, value in zeros.items()}


def work(subject: Subject, options: Options, notes: Path) -> None:
    os.setpgid(0, 0)  # so that a timeout ends its compilers too
    with notes.with_suffix(".log").open("w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    for part in findings(subject, options):
        with notes.open("a") as file:
            print(json.dumps(part), file=file)


@dataclass
class Job:
    subject: Subject
    process: BaseProcess
    notes: Path
    ends: float

    def stop(self) -> None:
        assert self.process.pid
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        self.process.join()

    def finish(self) -> Result:
        late = self.process.is_alive()
        self.stop()
        log = self.notes.with_suffix(".log").read_text(errors="replace")[-2000:]
        ending = "out of time" if late else f"exit status {self.process.exitcode}"
        result = unfinished(self.subject, "timeout" if late else "error", f"{ending}\n{log}")
        for line in self.notes.read_text().split("\n")[:-1]:  # a kill can cut the last one short
            result |= json.loads(line)
        return result


def unfinished(subject: Subject, verdict: str, message: str) -> Result:
    known = {"name": subject.name, "release": subject.release or f"torch=={torch.__version__}"}
    return known | {"expected": subject.expected, "verdict": verdict, "message": message}


def run(
    subjects: Sequence[Subject], jobs: int, timeout: float, deadline: float, options: Options
) -> Iterator[Result]:
    """Results as they come. `deadline` is a reading of `time.monotonic()`."""
    os.environ.setdefault("TRITON_CACHE_DIR", str(CACHE / "triton"))
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(CACHE / "inductor"))
    waiting = deque(subjects)
    running: list[Job] = []

    def has_room() -> bool:
        alone = waiting[0].is_large or any(job.subject.is_large for job in running)
        return len(running) < (1 if alone else jobs) and time.monotonic() < deadline

    with tempfile.TemporaryDirectory() as scratch:
        try:
            while running or (waiting and has_room()):
                while waiting and has_room():
                    subject, notes = waiting.popleft(), Path(scratch) / f"{len(waiting)}.jsonl"
                    notes.touch()
                    notes.with_suffix(".log").touch()
                    process = multiprocessing.get_context("fork").Process(
                        target=work, args=(subject, options, notes)
                    )
                    process.start()
                    ends = min(time.monotonic() + timeout, deadline)
                    running.append(Job(subject, process, notes, ends))
                wait([job.process.sentinel for job in running], timeout=0.2)
                for job in running.copy():
                    if not job.process.is_alive() or time.monotonic() > job.ends:
                        running.remove(job)
                        yield job.finish()
        finally:
            for job in running:
                job.stop()
    for subject in waiting:
        yield unfinished(subject, "timeout", "not started by the deadline")
