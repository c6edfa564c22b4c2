"""Lists the tests that have a check, and the other projects' modules that they import."""

import contextlib
import importlib
import os
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from machmeter.core.errors import BadInput
from machmeter.core.flags import NOT_IN_COMMIT
from machmeter.gpu.driver import cuda_has_started
from machmeter.implementations.origins import real_origin_of
from machmeter.pytest_plugin import imports, sessions
from machmeter.runner.worker import isolated

LISTING_SECONDS = 1800


class NoTests(BadInput):
    pass


class Listed(NamedTuple):
    tests: Mapping[str, bool]
    """For each id, whether its backward pass is wanted."""
    lacks: Mapping[str, sessions.Outcome]
    """These files of tests import something that the installed commit lacks."""
    modules: Sequence[str]
    """The other projects' modules that collection imported, while it set `variables`."""
    variables: Mapping[str, str]


def list_tests(tests: sessions.Tests, paths: Sequence[str]) -> Listed:
    """Collection often starts CUDA, after which no worker could be forked, so it runs apart."""

    def collect() -> Listed:
        found = sessions.Listing(tests, paths)
        if found.is_refused and not found.tests:
            errors = [x for x in found.printed.splitlines() if x.startswith(("ERROR", "pytest:"))]
            raise BadInput(f"pytest cannot collect {' '.join(paths)}: {' '.join(errors[-2:])}")
        if not found.tests:
            raise NoTests(
                f"no selected test in {' '.join(paths)} calls machmeter.check. If one does so "
                "indirectly, mark it with @pytest.mark.machmeter"
            )
        others = [
            name
            for name in found.modules
            if "-packages/" in (origin := real_origin_of(sys.modules.get(name)))
            if not origin.startswith(imports.commits_folder() or os.devnull)
        ]
        lacks = {name: each for name, each in found.outcomes.items() if NOT_IN_COMMIT in each.flags}
        wanted = {test: options.backward for test, options in found.tests.items()}
        return Listed(wanted, lacks, others, found.variables)

    return isolated(collect, LISTING_SECONDS)


def import_until_cuda(modules: Sequence[str]) -> list[str]:
    """Gives those that came before CUDA started. This is tried in a worker first."""
    for count, name in enumerate(modules):
        if name in sys.modules:  # most come with another, and asking about CUDA searches folders
            continue
        with contextlib.suppress(Exception):
            importlib.import_module(name)
        if cuda_has_started():
            return list(modules[:count])
    return list(modules)
