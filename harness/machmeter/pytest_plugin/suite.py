"""A benchmark class whose rows are the checks in a project's own tests."""

import abc
import contextlib
import functools
import importlib
import inspect
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, NamedTuple
from unittest.mock import patch

from machmeter.core import METHOD_VERSION, VENDOR, Case, Job
from machmeter.core.case import BACKWARD
from machmeter.core.errors import BadInput, Failed, check_choice
from machmeter.core.files_of_tests import FilesOfTests, in_tests
from machmeter.core.flags import (
    FAILS_BASES_TEST,
    HAS_OWN_TEST,
    HEADS_TEST,
    NOT_IN_COMMIT,
    OTHER_TEST,
    OWN_TEST,
)
from machmeter.core.places import GATE_VARIABLE, Places
from machmeter.gpu.driver import cuda_has_started
from machmeter.implementations.libraries import preload
from machmeter.pytest_plugin import imports, sessions, timing
from machmeter.pytest_plugin.listing import (
    LISTING_SECONDS,
    Listed,
    NoTests,
    import_until_cuda,
    list_tests,
)
from machmeter.pytest_plugin.measuring import Measuring
from machmeter.pytest_plugin.remembered import Remembered
from machmeter.pytest_plugin.versions import Copy, copy_of
from machmeter.results.record import Record, asv_version
from machmeter.runner.attempt import Attempt, record_of
from machmeter.runner.jobs import Find
from machmeter.runner.suite import Suite
from machmeter.runner.worker import isolated
from machmeter.validation.report import Report

OURS = "ours"
PASSED = sessions.Outcome("ok", "")


class Version(NamedTuple):
    """The tests as a commit has them."""

    tests: sessions.Tests
    copy: Copy


class PytestSuite(Suite):
    """A subclass names its tests, and asv tracks the `check` in each under the test's id."""

    implementations: ClassVar[Sequence[str]] = (OURS,)
    """With "torch" too, each check's reference is timed and ratios are given."""
    options: ClassVar[Sequence[str]] = ()
    """These are pytest's, such as ("-k", "norm")."""
    revision: ClassVar[int] = 1
    timeout = 600

    @property
    @abc.abstractmethod
    def paths(self) -> Sequence[str]:
        """Files and folders of tests, as named from the folder of asv.conf.json."""

    @property
    def cases(self) -> Sequence[Case]:
        return ()

    def __init__(self) -> None:
        for name in ("paths", "options", "implementations"):
            if isinstance(getattr(self, name), str):
                raise BadInput(f"{type(self).__name__}.{name} must be a tuple, and not one text")
        for name in self.implementations:
            check_choice("implementation of a test", str(name), (VENDOR, OURS))
        self._benchmarks = Path(inspect.getfile(type(self))).resolve().parent
        holders = (each for each in self._benchmarks.parents if any(each.glob("asv.conf.json*")))
        self._checkout = next(holders, Path.cwd())
        self._tests = self._tests_in(self._checkout)
        self._passed, self._held = Remembered[Report](), Remembered[sessions.Outcome]()
        listed = self._listed = self._list(self._tests)
        tests = self._todays = dict(listed.tests)
        if listed.lacks:  # the rows must not depend on the commit that asv happens to ask
            with contextlib.suppress(BadInput):
                more = self._list(self._tests._replace(finder=None)).tests
                tests = self._todays = {**more, **{t: x for t, x in tests.items() if "::" in t}}
        self._own = self._version_at(commit := os.environ.get("ASV_COMMIT", ""), "own")
        base = places.base if (places := Places.given()) else ""
        self._bases = self._own if base == commit else self._version_at(base, "base")
        self._heads = self._version_at(places.head, "head") if places and not self._own else None
        self._commits = self._list_the_commits()
        tests = tests | {
            test: each or bool(tests.get(test)) for test, each in self._commits.items()
        }
        labels = [
            test + ending
            for test, backward in tests.items()
            for ending in ("", f"-{BACKWARD}")[: 1 + backward]
        ]
        self.params = [labels, list(self.implementations)]
        self.version = asv_version(self.revision)
        self.record_version = f"{METHOD_VERSION}.{self.revision}"

    def job(self, case: str, implementation: str) -> Job:
        return Job(
            case=timing.case_labelled(case),
            implementation=implementation,
            benchmark=self.asv_name,
            own=implementation == OURS,
            vendor=VENDOR * (VENDOR in self.implementations),
            timeout=0.9 * self.timeout,
        )

    def before_forking(self) -> None:
        """Imports what the tests need of other projects, so that no worker has to."""
        modules, self._listed = self._listed.modules, self._listed._replace(modules=())
        if modules and not cuda_has_started():
            with patch.dict(os.environ, self._listed.variables), contextlib.suppress(Failed):
                preload()
                # A first backward pass imports this, and with it SymPy.
                importlib.import_module("torch.fx.experimental.symbolic_shapes")
                trial = functools.partial(import_until_cuda, modules)
                import_until_cuda(isolated(trial, LISTING_SECONDS))

    def around(self, job: Job, find: Find, attempt: Attempt) -> Record:
        if self.by_other_test:
            return self._measured_by_other_test(job, attempt)
        record = self._measured(job, attempt)
        if self._bases is self._own or record.status == "skipped":
            return record
        if self._bases and record.status == "ok":
            return self._held_to(self._bases, record) if job.own else record
        has_own = self._own and OWN_TEST not in record.flags and self._own.copy.may_differ()
        return replace(record, flags=(*record.flags, HAS_OWN_TEST)) if has_own else record

    def _measured_by_other_test(self, job: Job, attempt: Attempt) -> Record:
        """That is the base's version, unless today's is, and then the head's."""
        if not (other := self._bases or self._own or self._heads):
            return record_of(job, "skipped", message="the test has no other version")
        record = Measuring(other.tests, job, attempt, self._passed).record(is_listed=True)
        flags = OTHER_TEST, *[HEADS_TEST] * (other is self._heads)
        return replace(record, flags=(*record.flags, *flags))

    def _measured(self, job: Job, attempt: Attempt) -> Record:
        test = timing.test_of(job.case)
        todays = Measuring(self._tests, job, attempt, self._passed)
        lack = self._listed.lacks.get(job.file)
        record = todays.record(is_listed=test in self._todays, known=lack)
        if record.status != "skipped" or not (self._own and test in self._commits):
            return record
        # Today's test may have ceased to ask for gradients.
        lacks_gradients = job.case.passes and not record.flags
        if todays.is_answered and not (lacks_gradients and self._own.copy.may_differ()):
            return record
        if not lack:
            imports.forget(self._tests.files)
        record = Measuring(self._own.tests, job, attempt, self._passed).record(is_listed=True)
        # If no test of today's file can run, its worker never holds both versions.
        residue = record.residue if lack else OWN_TEST
        return replace(record, residue=residue, flags=(*record.flags, OWN_TEST))

    def _held_to(self, bases: Version, record: Record) -> Record:
        """A test can be made laxer in countless ways, so the head must pass the base's too."""
        test = timing.test_of(record.job.case)
        if not (outcome := self._held.find(test)):
            outcome = PASSED
            if OWN_TEST in record.flags or bases.copy.may_differ():
                imports.forget(self._tests.files)
                if self._own:
                    imports.forget(self._own.tests.files)
                outcome = sessions.OneTest(bases.tests, test).outcome() or PASSED
                record = replace(record, residue=OTHER_TEST)
            self._held.add(test, outcome)
        if outcome.status == "error" or NOT_IN_COMMIT in outcome.flags:
            return replace(record, flags=(*record.flags, FAILS_BASES_TEST), message=outcome.message)
        return record

    def _tests_in(self, root: Path) -> sessions.Tests:
        installed = [Path(each) for each in [imports.commits_folder()] if each]
        files = FilesOfTests([root, self._checkout], self.paths, installed)
        finder = imports.FromTheCommit(files, self._benchmarks) if installed else None
        return sessions.Tests(files, self.options, finder)

    def _version_at(self, commit: str, role: str) -> Version | None:
        """There is one only under the gate, and only if it differs from the checkout's."""
        if GATE_VARIABLE not in os.environ or not commit:
            return None
        environment = Path(os.environ["ASV_ENV_DIR"]).resolve()
        # The environment lies in the checkout, whose settings pytest would find from there.
        (environment / "pytest.ini").touch()
        named = FilesOfTests([self._checkout], self.paths)  # a test may be installed too
        folder = environment / "tests-of" / role / self.asv_name
        # It runs apart, or the files that it compares would count as read by every row.
        if not (copy := isolated(lambda: copy_of(named, commit, folder), LISTING_SECONDS)):
            return None
        tests = self._tests_in(copy.root)
        # The head installs its own version of a helper that lies in a folder such as mylib/tests.
        tests.files.collected |= {x for x in copy.changed if in_tests(str(x.relative_to(folder)))}
        return Version(tests, copy)

    def _list(self, tests: sessions.Tests) -> Listed:
        """Under the gate, a path that has lost its tests is a row, so that they can be `gone`."""
        if GATE_VARIABLE not in os.environ:
            return list_tests(tests, self.paths)
        paths = [each for each in self.paths if (tests.root / each.partition("::")[0]).exists()]
        listed = Listed({}, {}, (), {})
        with contextlib.suppress(NoTests):
            listed = list_tests(tests, paths) if paths else listed
        lost = [each for each in self.paths if each not in paths or not listed.tests]
        return listed._replace(tests={**listed.tests, **dict.fromkeys(lost, False)})

    def _list_the_commits(self) -> Mapping[str, bool]:
        """Its own tests stand in for any of today's that it cannot run."""
        with contextlib.suppress(BadInput):
            if self._own:
                return {t: x for t, x in self._list(self._own.tests).tests.items() if "::" in t}
        return {}
