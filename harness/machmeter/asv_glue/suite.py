"""The base of every benchmark class."""

import abc
import contextlib
from collections.abc import Iterator, Sequence
from typing import ClassVar

from machmeter.asv_glue import records
from machmeter.asv_glue.watchdog import watchdog
from machmeter.core import Cache, Case, Implementation, Measurement
from machmeter.errors import Unavailable, WrongResult, one_line
from machmeter.implementations import VENDOR, find
from machmeter.operations import OPERATIONS
from machmeter.timing.workload import METHOD_VERSION
from machmeter.trial import Trial


class Suite(abc.ABC):
    """A subclass lists cases and implementations; asv tracks the seconds a call of each pair.

    It is abstract so that asv does not take it for a benchmark where it is imported.
    """

    implementations: ClassVar[Sequence[str | Implementation]]
    device: ClassVar[str] = "cuda"
    cache: ClassVar[Cache] = "hot"
    overhead: ClassVar[bool] = False
    allow_graph: ClassVar[bool] = True
    vendor: ClassVar[str] = VENDOR
    """The implementation that ratios are taken to, or "" for none."""

    param_names: ClassVar[Sequence[str]] = ("case", "implementation")
    unit = "seconds"
    timeout: float = 240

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
        self.params = [[case.label for case in self.cases], [i.name for i in chosen]]
        for labels in self.params:
            if repeated := [label for label in labels if labels.count(label) > 1]:
                raise ValueError(f"{name} lists {repeated[0]!r} twice")
        # By default asv hashes the source, so a comment would drop the history.
        self.version = f"{METHOD_VERSION}.{operation.revision}"
        self._cases = {case.label: case for case in self.cases}
        self.by_name = {i.name: i for i in chosen}
        # Set-up and timing get a share each, and so end before asv's own silent kill.
        self._seconds_allowed = 0.45 * self.timeout
        self.timeout += max(i.build_seconds for i in chosen)
        self._trial: Trial | None = None

    def setup(self, case: str, implementation: str) -> None:
        building = self.by_name[implementation].build_seconds
        try:
            with self._recording_failure(case, implementation, building):
                self._trial = Trial(
                    self._cases[case],
                    self.by_name[implementation],
                    device=self.device,
                    cache=self.cache,
                    overhead=self.overhead,
                )
        except Unavailable as absent:
            raise NotImplementedError(str(absent)) from None
        except NotImplementedError as error:
            # asv would take this for a skip, and flags nothing when a number turns n/a.
            raise RuntimeError(f"{implementation} refused {case}: {error}") from error

    def track_seconds(self, case: str, implementation: str) -> dict[str, object]:
        assert self._trial is not None, "setup comes first"
        with self._recording_failure(case, implementation):
            measurement = self._trial.measure(allow_graph=self.allow_graph)
            self._refuse_other_clock(self.by_name[implementation], measurement)
        self._record(case, implementation, "ok", **records.describe(measurement))
        return {"samples": measurement.samples, "number": measurement.number}

    def teardown(self, case: str, implementation: str) -> None:
        trial, self._trial = self._trial, None
        if trial is not None:
            trial.close()

    def _refuse_other_clock(self, implementation: Implementation, measurement: Measurement) -> None:
        on_host_clock = self.device == "cpu" or self.overhead or implementation.synchronises
        if measurement.method == "host" and not on_host_clock:
            raise RuntimeError(
                f"{implementation.name} waits for the GPU, so only the host clock can time it, and "
                "this series holds device time. Remove the wait, or register the implementation "
                "under a new name with synchronises=True."
            )

    @contextlib.contextmanager
    def _recording_failure(
        self, case: str, implementation: str, extra_seconds: float = 0
    ) -> Iterator[None]:
        def record_hang(message: str) -> None:
            self._record(case, implementation, "error", message=message)

        try:
            with watchdog(self._seconds_allowed + extra_seconds, record_hang):
                yield
        except Unavailable as absent:
            self._record(case, implementation, "skipped", message=str(absent))
            raise
        except Exception as error:
            status = "wrong" if isinstance(error, WrongResult) else "error"
            self._record(case, implementation, status, message=one_line(error))
            raise

    def _record(self, label: str, implementation: str, status: str, **fields: object) -> None:
        case = self._cases[label]
        operation = OPERATIONS[case.operation]
        module = type(self).__module__.split(".")[1:]  # asv drops the benchmark folder's name
        records.append(
            benchmark=".".join([*module, type(self).__name__, "track_seconds"]),
            operation=case.operation,
            case=label,
            implementation=implementation,
            precision=case.precision,
            device=self.device,
            cache=self.cache,
            overhead=self.overhead,
            vendor=self.vendor,
            flops=operation.flops(case),
            bytes=operation.bytes_moved(case),
            status=status,
            **fields,
        )
