"""Runs in asv's environment, imports the benchmarks once, and runs a Suite's rows on request.

Requests and replies are pickled. The first reply lists the rows. A request is a row's key with its
`by_other_test`, a set of benchmarks to prepare for, or None to free the GPU. A reply comes with
what was printed meanwhile.
"""

import contextlib
import functools
import inspect
import itertools
import os
import pickle
import sys
import tempfile
import traceback
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

from machmeter.core import Implementation, Job
from machmeter.core.errors import OUTCOMES
from machmeter.core.places import Places, note_files_read
from machmeter.results.record import Record, plain
from machmeter.results.rows import SUFFIX, Key, RowName, rows_of
from machmeter.runner.own_adapters import Adapters, benchmarks_in
from machmeter.runner.repeat import command_on_the_build
from machmeter.runner.worker import ISOLATED_VARIABLE, isolated

HOOKS = ("setup", "teardown", "setup_cache", "skip_params")


class Service:
    def __init__(self, folder: Path) -> None:
        note_files_read()
        self._benchmarks = benchmarks_in(folder)
        self._adapters = Adapters(folder, self._benchmarks, Places.given())
        # These import torch, which the benchmarks may have had to configure first.
        from machmeter.runner.jobs import Runner
        from machmeter.runner.suite import Suite

        owners = {n: getattr(each.func, "__self__", None) for n, each in self._benchmarks.items()}
        self._suites = {
            name: owner
            for name, owner in owners.items()
            if isinstance(owner, Suite) and name.endswith(SUFFIX)
        }
        self._plain = {name for name, suite in self._suites.items() if not _has_hooks(suite, Suite)}
        self.runner = Runner(
            self._find,
            isolated=bool(os.environ.get(ISOLATED_VARIABLE)),
            around=lambda job, *rest: self._adapters.noted(
                self._suites[job.benchmark].around(job, *rest)
            ),
        )

    def rows(self) -> Iterator[tuple[RowName, Job | None]]:
        """A benchmark that is not a Suite has no jobs."""
        for name, benchmark in self._benchmarks.items():
            for row in rows_of(name, benchmark.params):
                yield row, self._job(row.key) if row.key and name in self._suites else None

    def answer(self, request: tuple[Key, bool] | set[str] | None) -> Record | None:
        if isinstance(request, tuple):
            return self.run(*request)
        self.runner.close()
        for name in self._suites.keys() & (request or ()):
            self._suites[name].before_forking()
        return None

    def run(self, key: Key, by_other_test: bool = False) -> Record:
        (suite := self._suites[key[0]]).before_forking()
        if by_other_test != suite.by_other_test:  # a worker holds one version of the tests
            self.runner.close()
            suite.by_other_test = by_other_test
        record = self._adapters.run(job := self._job(key), functools.partial(self._try, job))
        if record.status == "error" and (command := command_on_the_build(job)):
            record.message = f"{record.message.removesuffix('.')}. To repeat it: {command}"
        # The client cannot import the benchmarks' own types.
        return replace(record, version=suite.record_version, details=plain(record.details))

    def _try(self, job: Job, is_second_try: bool) -> Record:
        if job.benchmark in self._plain:
            return self.runner.run(job, job.benchmark, job.implementation, is_second_try)
        return self._with_hooks(job, is_second_try)

    def _find(self, benchmark: str, name: str, is_second_try: bool) -> Implementation:
        return self._adapters.choose(
            benchmark, self._suites[benchmark].by_name[name], is_second_try
        )

    def _job(self, key: Key) -> Job:
        return replace(self._suites[key[0]].job(*key[1:]), benchmark=key[0])

    def _with_hooks(self, job: Job, is_second_try: bool) -> Record:
        """The user's code around a row expects to run in the row's own process."""
        from machmeter.gpu.driver import cuda_has_started
        from machmeter.runner.attempt import record_of

        benchmark, suite = self._benchmarks[job.benchmark], self._suites[job.benchmark]

        def as_asv_would() -> Record:
            chosen = self._find(job.benchmark, job.implementation, is_second_try)
            suite.record = record_of(job, "skipped", message="its class's set-up skips it")
            benchmark.set_param_idx(list(itertools.product(*suite.params)).index(job.key[1:]))
            benchmark.set_cache(benchmark.do_setup_cache())
            try:
                with patch.dict(suite.by_name, {job.implementation: chosen}):
                    benchmark.do_setup()
            except OUTCOMES:
                if not suite.record.has_failed:
                    raise
            finally:
                benchmark.do_teardown()
            return self._adapters.noted(suite.record)

        self.runner.close()
        try:
            return as_asv_would() if cuda_has_started() else isolated(as_asv_would, suite.timeout)
        except OUTCOMES as error:
            return record_of(job, "error", message=str(error))


def _has_hooks(suite: Any, base: type) -> bool:
    holders = (inspect.getmodule(type(suite)), type(suite), suite.track_seconds)
    return any(
        name.lower() in HOOKS and getattr(holder, name) is not getattr(base, name, None)
        for holder in holders
        for name in dir(holder)
    )


def serve(folder: str, scratch: str) -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb", 0)
    with tempfile.TemporaryFile("w+b", 0) as log, contextlib.suppress(EOFError):
        for descriptor, file in enumerate((os.open(os.devnull, os.O_RDONLY), *[log.fileno()] * 2)):
            os.dup2(file, descriptor)

        def reply(answer: object) -> None:
            sys.stdout.flush()
            log.seek(0)
            printed = log.read().decode(errors="replace")
            log.truncate(log.seek(0))
            replies.write(pickle.dumps((answer, printed)))

        try:
            rows = dict((service := Service(Path(folder))).rows())
        except (Exception, SystemExit):
            traceback.print_exc()
            return reply(None)
        os.chdir(scratch)
        reply(rows)
        while True:
            reply(service.answer(pickle.load(requests)))
    return None


if __name__ == "__main__":
    serve(*sys.argv[1:])
    os._exit(0)  # a normal exit would wait for the worker, which its guard now ends
