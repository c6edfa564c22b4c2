"""Runs pytest within a worker, to list the tests or for one of them to be measured.

Each row has a session of its own. Its modules stay imported, so the next session is quick.
"""

import contextlib
import io
import os
import random
import re
import sys
import tempfile
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest
import torch

from machmeter import hooks
from machmeter.core import files_of_tests
from machmeter.core.errors import one_line
from machmeter.core.files_of_tests import FilesOfTests
from machmeter.core.flags import NOT_IN_COMMIT
from machmeter.pytest_plugin import imports
from machmeter.pytest_plugin.options import Options, options_of
from machmeter.pytest_plugin.reach import Reach
from machmeter.results.record import Status

PLUGIN = ("-p", "no:machmeter", "-p", "machmeter.pytest_plugin")  # even if the project turns it off
SILENT = ("-q", "--no-header", "--tb=short", "--assert=plain", "--capture=no", "--junit-xml=")
CUT_SHORT = (
    pytest.ExitCode.INTERRUPTED,
    pytest.ExitCode.INTERNAL_ERROR,
    pytest.ExitCode.USAGE_ERROR,
)
MENTION = re.compile(rb"\b(machmeter|check)\b")


class Tests(NamedTuple):
    files: FilesOfTests
    options: Sequence[str]
    finder: imports.FromTheCommit | None = None

    @property
    def root(self) -> Path:
        """pytest's ids begin here."""
        return self.files.roots[0]


class Outcome(NamedTuple):
    status: Status
    message: str
    flags: tuple[str, ...] = ()


class Session:
    """A plugin that notes why a test did not run to its end."""

    def __init__(self, tests: Tests) -> None:
        self._tests = tests
        self.outcomes: dict[str, Outcome] = {}
        self.printed = ""

    def run(self, *arguments: str) -> int:
        tests = self._tests
        _seed()
        root, sys.dont_write_bytecode = str(tests.root), True  # the folders are the user's
        sys.path[:0] = [root] * (root not in sys.path)  # as under `python -m pytest`
        if tests.finder and tests.finder not in sys.meta_path:
            sys.meta_path.insert(0, tests.finder)
        with (
            tempfile.TemporaryDirectory(prefix="machmeter-") as cache,
            contextlib.chdir(root),
            hooks.listening(files_of_tests.running, tests.files),
            contextlib.redirect_stdout(printed := io.StringIO()),
            contextlib.redirect_stderr(printed),
        ):
            places = [f"--rootdir={root}", f"--confcutdir={root}", "-o", f"cache_dir={cache}"]
            status = pytest.main([*PLUGIN, *SILENT, *places, *tests.options, *arguments], [self])
        self.printed = printed.getvalue()
        return int(status)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> Generator[None, None, None]:
        early_config.known_args_namespace.cov_source = []  # pytest-cov would trace timed calls
        try:
            return (yield)
        except Exception as error:
            self._note("", error.__cause__ or error, "conftest.py failed")
            raise

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_parse(self) -> Generator[None, Any, Any]:
        with self._noting_a_lack():
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self, config: Any) -> Generator[None, Any, Any]:
        vars(config.option).update(numprocesses=0, maxfail=0, continue_on_collection_errors=True)
        vars(config.option).update({f"machmeter_{x}": None for x in ("bench", "json", "thorough")})
        with self._noting_a_lack():
            return (yield)

    @contextlib.contextmanager
    def _noting_a_lack(self) -> Iterator[None]:
        """Today's settings may name a plugin or a warning that the commit does not have."""
        try:
            yield
        except (ImportError, pytest.UsageError) as error:
            if lack := imports.lack_behind(error.__context__):
                self._keep("", Outcome("skipped", lack, (NOT_IN_COMMIT,)))
            raise pytest.UsageError(error) from None

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.Module):
            self._tests.files.collected.add(collector.path.resolve())

    def pytest_runtest_logstart(self) -> None:
        _seed()

    def pytest_exception_interact(self, node: Any, call: Any, report: Any) -> None:
        what = "the test failed" if isinstance(node, pytest.Item) else "it cannot be collected"
        self._note(node.nodeid, call.excinfo.value, what)

    def pytest_collectreport(self, report: Any) -> None:
        if report.skipped:
            why = getattr(report, "wasxfail", None)
            why = report.longrepr[2] if why is None else f"it is expected to fail. {why}"
            self.outcomes[report.nodeid] = Outcome("skipped", why.removeprefix("Skipped: ").strip())
        elif report.failed and str(report.longrepr).startswith("[XPASS"):  # nothing was raised
            self.outcomes[report.nodeid] = Outcome("error", f"the test failed: {report.longrepr}")

    pytest_runtest_logreport = pytest_collectreport

    def _note(self, node: str, error: BaseException, what: str) -> None:
        if lack := imports.lack_behind(error):
            outcome = Outcome("skipped", lack, (NOT_IN_COMMIT,))
        else:
            is_wrapped = isinstance(error, pytest.Collector.CollectError)
            cause = error.__cause__ if is_wrapped and error.__cause__ else error
            outcome = Outcome("error", f"{what}: {one_line(cause)}")
        self._keep(node, outcome)

    def _keep(self, node: str, outcome: Outcome) -> None:
        """The first error counts, even if it comes as a skipped test's fixtures end."""
        if node not in self.outcomes or self.outcomes[node].status == "skipped":
            self.outcomes[node] = outcome


class OneTest(Session):
    """Collects a test's whole file, since pytest cannot take every id as an argument."""

    def __init__(self, tests: Tests, test: str) -> None:
        super().__init__(tests)
        self._test, self._is_found = test, False

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        items[:] = [item for item in items if item.nodeid == self._test][:1]
        self._is_found = bool(items)
        for item in items if config.pluginmanager.hasplugin("rerunfailures") else ():
            item.add_marker(pytest.mark.flaky(reruns=0), append=False)  # one wrong answer counts

    def outcome(self) -> Outcome | None:
        """Runs it. There is none if it passes, or is not there."""
        file = self._test.partition("::")[0]
        is_cut_short = (self._tests.root / file).exists() and self.run(file) in CUT_SHORT
        # Once the test is found, what became of its file's other classes does not matter.
        for name in [self._test] if self._is_found else self.outcomes:
            if name in self.outcomes and self._test.startswith(name):
                return self.outcomes[name]
        why = f"pytest stopped: {self.printed.strip()[-200:]}"
        return Outcome("error", why) if is_cut_short else None


class Listing(Session):
    """Its `tests` map the ids of those that may have a check to their options."""

    def __init__(self, tests: Tests, paths: Sequence[str]) -> None:
        super().__init__(tests)
        self.tests: dict[str, Options] = {}
        modules, variables = {*sys.modules}, dict(os.environ)
        status = self.run("--collect-only", *paths)
        self.is_refused = status in CUT_SHORT
        self.modules = [name for name in sys.modules if name not in modules]
        self.variables = dict(os.environ.items() - variables.items())
        # A file that cannot be collected is a row, or its tests would be missed without a word.
        for name in self.outcomes:
            if not name:
                self.tests |= dict.fromkeys(paths, Options(backward=False))
            elif (file := tests.root / name).is_dir() or MENTION.search(_text_of(file)):
                self.tests[name] = Options(backward=False)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        may_check = Reach(self._tests.files).may_check
        chosen = {item.nodeid: options_of(item) for item in session.items if may_check(item)}
        self.tests = {test: options for test, options in chosen.items() if options.bench}


def _seed() -> None:
    """A test that draws its sizes then has the same ones at every commit."""
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


def _text_of(file: Path) -> bytes:
    return Path(str(file).partition("::")[0]).read_bytes()
