"""Runs one test for its row. Its check is timed, and then does just what it does under pytest."""

import functools
import os
import shlex
import sys
from collections.abc import Generator
from dataclasses import replace

import pytest

from machmeter import hooks
from machmeter.core import Job
from machmeter.core.errors import TooLarge, one_line
from machmeter.core.flags import NOT_IN_COMMIT, TOO_LARGE
from machmeter.core.places import GATE_VARIABLE
from machmeter.direct.checking import Check
from machmeter.pytest_plugin import imports, timing
from machmeter.pytest_plugin.options import options_of
from machmeter.pytest_plugin.remembered import Remembered
from machmeter.pytest_plugin.sessions import OneTest, Outcome, Tests
from machmeter.results.record import Record, Status
from machmeter.runner.attempt import Attempt, record_of
from machmeter.runner.repeat import command_on_the_build
from machmeter.runner.residue import Residue
from machmeter.validation.report import Report

TWO_CHECKS = (
    "it has two checks, and both would be named by its id. Parametrize it, or leave it out with "
    "@pytest.mark.machmeter(bench=False)"
)
_residue = functools.cache(Residue)  # one serves a worker


class Measuring(OneTest):
    def __init__(
        self, tests: Tests, job: Job, attempt: Attempt, passed: Remembered[Report]
    ) -> None:
        super().__init__(tests, timing.test_of(job.case))
        self._job, self._attempt, self._passed = job, attempt, passed
        self._checks, self._residue, self._placed = 0, "", job
        self._record: Record | None = None  # that of the check which passed
        self._failures: dict[BaseException, Outcome] = {}  # the test may expect them
        self.is_answered = False
        """The record is a check's, and not the reason that none was reached."""

    def record(self, *, is_listed: bool, known: Outcome | None = None) -> Record:
        """A row that is not listed is the other commit's. One that is `known` is not run."""
        outcome = known or self.outcome()
        if self._record and not (outcome and (outcome.status != "skipped" or outcome.flags)):
            self.is_answered = True
            return replace(self._record, residue=self._record.residue or self._residue)
        if not (outcome or self._is_found):
            outcome = Outcome("skipped", "pytest finds no such test", (NOT_IN_COMMIT,) * is_listed)
        why = "it expects its check to fail" if self._checks else "it ran no machmeter.check"
        status, message, flags = outcome or Outcome("skipped", why)
        if status == "error":
            print(self.printed, file=sys.stderr)
        elif status == "skipped":  # tables join the skipped rows that have the same message
            message = f"{self._test.partition('[')[0]}: {message}"
        when = "after" if self._checks else "before"
        message = message.replace("the test failed", f"the test failed {when} its check", 1)
        residue = (self._record and self._record.residue) or self._residue
        return record_of(self._placed, status, message=message, flags=flags, residue=residue)

    def _note(self, node: str, error: BaseException, what: str) -> None:
        if error in self._failures and not imports.lack_behind(error):
            self._keep(node, self._failures[error])
        else:
            super()._note(node, error, what)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        with hooks.listening(hooks.on_check, lambda check: self._carry_out(item, check)):
            return (yield)

    def _carry_out(self, item: pytest.Item, check: Check) -> Report:
        __tracebackhide__ = True
        self._checks += 1
        check = (options := options_of(item)).applied_to(check)
        if self._record:
            self._validated(check)  # one that is meant to fail is no second row
            raise self._failure(AssertionError(TWO_CHECKS), Outcome("error", TWO_CHECKS))
        if watch := timing.watch_of_comparison(check):
            check = replace(check, options={**check.options, "compare": watch.reference})
        # The time comes first, as a probe may make a compiler build another kernel.
        self._placed = timing.placed(self._job, check, options)
        record = timing.attempted(check, self._placed, self._attempt)
        if TOO_LARGE in record.flags or not (self._job.own or record.has_failed):
            self._record = record
            pytest.skip("the rest of the test has nothing to add to this row")
        failure = Outcome(record.status, record.message, record.flags)
        report = self._validated(check, failure if record.status != "ok" else None)
        if record.has_failed:
            raise self._failure(AssertionError(record.message), failure)
        if imports.commits_folder() and not imports.has_imported_the_commit():
            why = "it imports nothing that this commit installs"
            raise self._failure(AssertionError(why), Outcome("skipped", why, (NOT_IN_COMMIT,)))
        if GATE_VARIABLE in os.environ:
            record.reference += timing.digest_of_work(check) + (watch.digest if watch else "")
        self._record = timing.with_refusals(record, report)
        return report

    def _validated(self, check: Check, failure: Outcome | None = None) -> Report:
        """It raises what the test would get under pytest, which `failure` may have found first."""
        __tracebackhide__ = True
        key = self._tests.root, self._test, self._checks
        if report := self._passed.find(key):
            return report
        _residue().begin()
        try:
            self._passed.add(key, report := check.validate())
        except Exception as error:
            own = self._outcome_of(error)
            # Where there is no backward pass, the fault is the forward row's alone.
            known = (own.status, "skipped") if self._job.case.passes else (own.status,)
            self._failure(error, failure if failure and failure.status in known else own)
            raise
        self._residue = self._residue or _residue().found()
        return report

    def _failure(self, error: Exception, outcome: Outcome) -> Exception:
        self._failures[error], self._residue = outcome, "a check that failed"
        return error

    def _outcome_of(self, error: Exception) -> Outcome:
        if isinstance(error, TooLarge):
            return Outcome("skipped", one_line(error), (TOO_LARGE,))
        cause = one_line(error).removeprefix("AssertionError: ").removesuffix(".")
        status: Status = "wrong" if isinstance(error, AssertionError) else "error"
        if status == "error" and command_on_the_build(self._job):  # the service adds that
            return Outcome(status, cause)
        command = command_on_the_build(self._job) or shlex.join(["pytest", self._test])
        return Outcome(status, f"{cause}. To repeat it: {command}")
