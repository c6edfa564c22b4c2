"""What we make of NVML's documented replies on GPUs and drivers that are not at hand."""

import json
import math

import pynvml
import pytest

from machmeter.core import Measurement
from machmeter.gpu import nvml
from machmeter.gpu.peaks import Peaks
from machmeter.operations import copy2d_case
from machmeter.results.record import Record, job_named
from machmeter.runner.limits import check_rate
from machmeter.timing.device import retry_while_disturbed
from machmeter.validation.checker import Work

UNSUPPORTED, ABSENT = pynvml.NVMLError_NotSupported, pynvml.NVMLError_FunctionNotFound


@pytest.fixture
def replies(monkeypatch):
    def answer(**values):
        for name, value in values.items():

            def reply(handle, *arguments, value=value):
                given = value[arguments[0]] if isinstance(value, dict) else value
                if isinstance(given, type):
                    raise given
                return given

            monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", reply)

    monkeypatch.setattr(nvml, "_handle", str)
    answer(ClockInfo=1000, CurrentClocksEventReasons=0, ComputeRunningProcesses=["ours"])
    return answer


def test_a_gb10_has_no_memory_clock_and_no_bus_width(replies):
    clocks = {pynvml.NVML_CLOCK_SM: 3003, pynvml.NVML_CLOCK_MEM: UNSUPPORTED}
    replies(ClockInfo=clocks, MaxClockInfo=clocks, MemoryBusWidth=0)
    state = nvml.worst_state([nvml.read_state("u")] * 2)
    assert (state.sm_mhz, state.memory_mhz, state.disturbances) == (3003, None, ())
    assert nvml.top_speeds("u") == (3.003e9, math.inf)
    timed = Measurement(samples=[1e-3], number=1, method="graph", card=state)
    peaks = Peaks(math.inf, nvml.top_speeds("u")[1], 2**20)
    check_rate(Work(0, 2**27), copy2d_case(4096, 4096, "float32"), "hot", timed, peaks)


def test_a_driver_before_535_has_another_name_for_throttling(replies):
    cap = pynvml.nvmlClocksEventReasonSwPowerCap
    replies(CurrentClocksEventReasons=ABSENT, CurrentClocksThrottleReasons=cap)
    assert nvml.read_state("u").throttle == ("power cap",)


@pytest.mark.parametrize("processes", [pynvml.NVMLError_NoPermission, []])
def test_what_nvml_cannot_rule_out_is_flagged_as_unknown(replies, processes):
    replies(
        CurrentClocksEventReasons=UNSUPPORTED,
        CurrentClocksThrottleReasons=UNSUPPORTED,
        ComputeRunningProcesses=processes,
    )
    timed = Measurement(samples=[1.0], number=1, method="graph", card=nvml.read_state("u"))
    assert retry_while_disturbed(lambda: timed).flags == ("throttling unknown", "sharing unknown")
    stored = Record(job=job_named("", "", ""), status="ok", card=timed.card).to_json()
    assert Record.from_json(json.loads(json.dumps(stored))).card == timed.card
