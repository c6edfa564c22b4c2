"""What `bench` is asked to run: an operation, or a class of the asv suite with its own cases."""

import importlib
import inspect
import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from machmeter.asv_glue.project import has_config, load_config
from machmeter.cli.bench.case_input import make_case, note_grouped_digits, parse_words
from machmeter.cli.bench.case_table import read_cases
from machmeter.cli.bench.loading import load_package, naming_the_line
from machmeter.core import Case, Implementation
from machmeter.core.errors import BadInput, check_choice
from machmeter.implementations import find, registered
from machmeter.operations import OPERATIONS
from machmeter.results.rows import SUFFIX
from machmeter.runner.suite import Suite

PACKAGE = "machmeter_benchmarks"
ALIASES = {"overhead": "upstream.HipblasLt", "plan_cache": "upstream.Tenferro"}


@dataclass(frozen=True, kw_only=True)
class Family:
    operation: str
    cases: Sequence[Case] = ()
    listed: Mapping[str, Implementation] = field(default_factory=dict)
    """A class's implementations, some of which are not in the registry."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """A class's settings, as the fields of a job."""

    def implementation(self, name: str) -> Implementation:
        others = [each.name for each in registered(self.operation)]
        check_choice(
            f"{self.operation} implementation", name, dict.fromkeys([*self.listed, *others])
        )
        return self.listed.get(name) or find(self.operation, name)

    def default_names(self) -> list[str]:
        quick = [each.name for each in registered(self.operation) if not each.build_seconds]
        return list(self.listed) or quick

    def choose_cases(
        self, words: Sequence[str], table: Path | None, *, dtype: str, layout: str, having: str
    ) -> list[Case]:
        """Extents or a table replace a class's cases. `having` is text that a label must hold."""
        if words or table or not self.cases:
            precision, usual = "float32", ""
            if self.cases:
                precision, usual = self.cases[0].precision, self.cases[0].layout
            given = parse_words(self.operation, words)
            note_grouped_digits(given)
            typed = [*given, *["dtype"] * bool(dtype), *["layout"] * bool(layout)]
            given |= {"dtype": dtype or precision, "layout": layout or usual}
            cases = (
                read_cases(table, self.operation, given, typed)
                if table
                else [make_case(self.operation, given)]
            )
        elif dtype or layout:
            raise BadInput("--dtype and --layout need extents; select a class's cases with --only")
        else:
            cases = list(self.cases)
        if chosen := [case for case in cases if having.lower() in case.label.lower()]:
            return chosen
        raise BadInput(f"no case has {having!r} in its label; the first is {cases[0].label}")


def suites(package: str = PACKAGE) -> dict[str, type[Suite]]:
    """A package's classes, by their names in asv."""
    found = {}
    for entry in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
        module = importlib.import_module(entry.name)
        for name, member in inspect.getmembers(module, inspect.isclass):
            if issubclass(member, Suite) and not inspect.isabstract(member):
                found[f"{entry.name.removeprefix(f'{package}.')}.{name}"] = member
    return found


def _projects_suites() -> dict[str, type[Suite]]:
    """Those of the asv project in the current folder, if there is one."""
    if not (has_config() and (folder := Path(load_config().benchmark_dir)).is_dir()):
        return {}
    with naming_the_line(folder.resolve()):
        return suites(load_package(folder.resolve()))


def family_named(name: str) -> Family:
    if name.lower() in OPERATIONS:
        return Family(operation=name.lower())
    classes = suites() | _projects_suites()
    wanted = ALIASES.get(name.lower(), name).lower().removesuffix(SUFFIX)
    chosen = next((each for each in classes if each.lower() == wanted), name)
    check_choice("operation or class", chosen, [*OPERATIONS, *ALIASES, *classes])
    suite = classes[chosen]()
    return Family(
        operation=suite.cases[0].operation,
        cases=suite.cases,
        listed=suite.by_name,
        settings=suite.settings(),
    )
