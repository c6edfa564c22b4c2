"""The base of every benchmark class."""

import abc
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from machmeter.core import METHOD_VERSION, VENDOR, Cache, Case, Implementation, Job
from machmeter.core.case import with_passes
from machmeter.core.errors import Failed, WrongResult
from machmeter.implementations import find
from machmeter.operations import OPERATIONS
from machmeter.results.record import Record, asv_version
from machmeter.results.rows import SUFFIX
from machmeter.runner.attempt import Attempt
from machmeter.runner.jobs import Find, run_job


class Suite(abc.ABC):
    """A subclass lists cases and implementations, and asv tracks the time of each pair.

    It is abstract so that asv does not take it for a benchmark where it is imported.
    """

    implementations: ClassVar[Sequence[str | Implementation]]
    device: ClassVar[str] = "cuda"
    cache: ClassVar[Cache] = "hot"
    overhead: ClassVar[bool] = False
    backward: ClassVar[bool] = False
    """Each case also gets rows for its backward pass, and for both passes."""
    sustained: ClassVar[bool] = False
    allow_graph: ClassVar[bool | Collection[str]] = True
    """It may name the only implementations that a graph is allowed for."""
    vendor: ClassVar[str] = VENDOR
    """The implementation that ratios are taken to, or "" for none."""

    param_names: ClassVar[Sequence[str]] = ("case", "implementation")
    unit = "seconds"
    timeout: float = 240
    by_other_test = False
    """The gate has asked for the version of a test that is not today's."""

    @property
    @abc.abstractmethod
    def cases(self) -> Sequence[Case]: ...

    def __init__(self) -> None:
        name = type(self).__name__
        operations = {case.operation for case in self.cases}
        if len(operations) != 1:
            raise ValueError(f"{name} needs cases of one operation, but has {sorted(operations)}")
        operation = OPERATIONS[operations.pop()]
        chosen = [
            find(operation.name, i) if isinstance(i, str) else i for i in self.implementations
        ]
        rows = [*self.cases]
        if self.backward:
            rows = [each for case in rows for each in with_passes(case)]
        if self.sustained:  # so that it is never a step in the series of a rested GPU
            rows = [replace(case, label=f"{case.label}-sustained") for case in rows]
        self.params = [[case.label for case in rows], [i.name for i in chosen]]
        for labels in self.params:
            if repeated := [label for label in labels if labels.count(label) > 1]:
                raise ValueError(f"{name} lists {repeated[0]!r} twice")
        if isinstance(self.allow_graph, str):
            raise ValueError(f"{name}.allow_graph must be True, False or a tuple of names")
        if isinstance(self.allow_graph, Collection):
            for unlisted in sorted({*self.allow_graph} - {*self.params[1]}):
                find(operation.name, unlisted)  # a subclass may have dropped it, but it must exist
        self.version = asv_version(operation.revision)  # or asv would hash the source
        self.record_version = f"{METHOD_VERSION}.{operation.revision}"
        self._cases = {case.label: case for case in rows}
        self.by_name = {i.name: i for i in chosen}
        self._seconds_allowed = 0.9 * self.timeout  # so that a row ends before asv's silent kill
        self.timeout += max(i.build_seconds for i in chosen)

    def settings(self) -> dict[str, Any]:
        names = ("device", "cache", "overhead", "sustained", "allow_graph", "vendor")
        return {name: getattr(self, name) for name in names}

    @property
    def asv_name(self) -> str:
        module = type(self).__module__.split(".")[1:]  # asv drops the benchmark folder's name
        return ".".join([*module, type(self).__name__]) + SUFFIX

    def before_forking(self) -> None:  # noqa: B027
        """This does what each of its workers would otherwise repeat."""

    def around(self, job: Job, find: Find, attempt: Attempt) -> Record:
        """This runs in the worker."""
        return attempt(job, find)

    def job(self, case: str, implementation: str) -> Job:
        return Job(
            case=self._cases[case],
            implementation=implementation,
            benchmark=self.asv_name,
            own=self.by_name[implementation].own,
            **settings_for(implementation, self.settings()),
            timeout=self._seconds_allowed + self.by_name[implementation].build_seconds,
        )

    def setup(self, case: str, implementation: str) -> None:
        """The row is measured here, because asv can skip a row only from its set-up."""
        job = self.job(case, implementation)
        self.record = record = run_job(job, lambda: self.by_name[implementation], self.around)
        if record.status != "ok":
            raised = {"skipped": NotImplementedError, "wrong": WrongResult, "error": Failed}
            raise raised[record.status](record.message)

    def track_seconds(self, case: str, implementation: str) -> dict[str, object]:
        return {"samples": self.record.samples, "number": self.record.number}

    def teardown(self, case: str, implementation: str) -> None:  # noqa: B027
        """Nothing is left to undo, but a subclass may call this."""


def settings_for(implementation: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Turns a class's settings into those of one implementation's jobs."""
    allowed = settings.get("allow_graph", True)
    allow_graph = implementation in allowed if isinstance(allowed, Collection) else allowed
    return {**settings, "allow_graph": allow_graph}
