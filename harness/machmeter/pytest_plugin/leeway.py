"""Finds what a test excuses, so that the gate can tell when today's is laxer than a commit's."""

from pathlib import Path

import pytest

from machmeter.direct.checking import Check
from machmeter.pytest_plugin.options import options_of
from machmeter.pytest_plugin.sessions import OneTest, Tests
from machmeter.runner.fingerprint import fingerprint
from machmeter.validation.report import Report


def leeway_of(check: Check) -> frozenset[str]:
    """Names each way in which it asks less of a kernel than a plain check does."""
    lists = ("skip", "fixed", "scratch")
    named = {f"{x}={each}" for x in lists for each in getattr(check.posing.operation, x) or ()}
    named |= {f"{x}={each}" for x in ("only", "tf32", "accumulates") if (each := getattr(check, x))}
    if compare := check.options["compare"]:
        module = str(getattr(getattr(compare, "func", compare), "__module__", ""))
        named.add(f"compare={fingerprint(Path(module.partition('.')[0]), compare)}")
    return frozenset(named)


class Comparing(OneTest):
    """Runs a commit's own version of a test, until a check has all of today's leeway."""

    def __init__(self, tests: Tests, test: str, todays: frozenset[str]) -> None:
        super().__init__(tests, test)
        self._todays, self._is_laxer = todays, False

    def todays_is_laxer(self) -> bool:
        self.run(self._test.partition("::")[0])
        return self._is_laxer

    def _carry_out(self, item: pytest.Item, check: Check) -> Report:
        check = options_of(item).applied_to(check)
        self._is_laxer = not self._todays <= leeway_of(check)
        if not self._is_laxer:
            pytest.skip("the rest of the test has nothing to add")
        return check.validate()
