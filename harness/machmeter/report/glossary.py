"""Says what the overview's words and flags mean. The page shows each meaning at its word."""

from collections.abc import Iterable

from machmeter.core import Job, flags
from machmeter.core.kernels import SAME_CODE
from machmeter.results.metrics import HOST_BOUND, OTHER_TIMER

TERMS = {
    "row": "one implementation, timed on one case of one benchmark.",
    "benchmark": "a class of the suite, whose cases are all timed in the same way.",
    "case": "one problem. Its label gives the sizes, the dtype and the layout. A matmul's sizes "
    "are m, k and n, and N or T says whether each operand is plain or transposed.",
    "implementation": "the code that is timed, which is the project's own or another library's.",
    "Hot": "each call reuses the same buffers, so its data may be in the GPU's L2 cache already.",
    "Cold": "each call's data comes from the GPU's memory, and not from its L2 cache.",
    "vendor": "the library that the others are set against. A ratio is its time over the row's, so "
    "2× is twice as fast and 0.5× half as fast. Rows with different timers get no ratio.",
    "peak": "the best rate measured on this model of GPU, of its memory or of its arithmetic, "
    "whichever limits the case. 100% is as fast as that allows.",
    "geometric mean": "an average of ratios, in which 2× and 0.5× cancel. Failing rows leave it.",
    "rate": "arithmetic operations a second (FLOP/s), or bytes a second where there are none.",
    "spread": "how far the middle half of a run's samples lie on each side of its time.",
    "step": "a lasting change in a row's figure, larger than its noise.",
    "noise": "how much a row's time varies between runs when nothing has changed.",
    "timer": "how a call was timed. A graph replays it as a CUDA graph, a trace reads the GPU's "
    "record of its kernels, a stream puts it between events, and host is the CPU's clock.",
    "method version": "the version of machmeter's way of timing, and of the operation.",
    "host time": "how long the CPU takes to launch the call, apart from the GPU's time.",
    "extra memory": "the GPU memory that the call allocates beyond its inputs and results.",
    "spills": "values that a kernel has no registers for, and keeps in slower memory.",
    "grid": "how many blocks of threads a kernel launches, along each axis.",
    "block": "how many threads are in each block of a kernel, along each axis.",
    "registers": "how many registers each thread of a kernel uses.",
    "shared memory": "the on-chip memory that each block of a kernel reserves.",
    SAME_CODE: "the GPU was given the same instructions, in launches of the same size.",
    "other machine code": "a kernel was compiled to different instructions.",
    "machine code unknown": "no digest of the instructions was stored, so they may differ.",
    "measured only once": "it rests on a single run, so it may be chance.",
    "is left": "later commits took back a part of the step, and this much remains.",
    "cause unclear": "the GPU, driver, a library or the timer changed along with the code. "
    "Measuring both commits on one GPU tells them apart.",
    "unclear": "the kernels changed along with the GPU, whose own difference may hide a step.",
    "not by a commit": "the row is another library's, or the project's files were the same, or one "
    "GPU measured both commits and saw no change.",
    "wrong": "the result differed from the reference's by more than rounding, so it has no time.",
    "failed": "the build or the call raised an error, crashed or ran out of time.",
    "vanished": "the row used to run, and is now skipped or no longer in the suite.",
    "recovered": "the row runs and is right again.",
    "skipped": "the row could not run, as when its library or its function is absent.",
    "costlier": "the call needs more host time or extra memory, or its kernels spill more.",
    "cheaper": "the call needs less host time or extra memory, or its kernels spill less.",
    "within noise": "no step lies between the commits, and the two times agree.",
    "too noisy to tell": "the row's time varies by as much as this when nothing has changed.",
    "no lasting step": "the two times differ, but the history shows no step between them, as "
    "when one run was disturbed or the two ran on different GPUs.",
    "not comparable": "the row has no time at one of the two commits.",
}
# A key that ends in a space is the start of its flags.
FLAGS = {
    **flags.ADVICE,
    flags.THROTTLED: "the GPU slowed itself for heat or power, so the time may be too long.",
    flags.SHARED: "another process was using the GPU, so the time may be too long.",
    flags.THROTTLING_UNKNOWN: "the driver could not say whether the GPU slowed itself.",
    flags.SHARING_UNKNOWN: "the driver could not say whether another process used the GPU.",
    flags.TOO_LARGE: "the case did not fit in the free memory, so it was skipped.",
    flags.BAD_DECLARATION: "the benchmark's own inputs or reference are at fault.",
    flags.NOT_IN_COMMIT: "this commit lacks the code that the row calls.",
    flags.CANNOT_CALL: "today's benchmark calls the library in a way that this commit lacks.",
    flags.OWN_TEST: "this commit ran its own version of the test, and not today's.",
    flags.HAS_OWN_TEST: "the gate's head has another version of this test than today's.",
    flags.OTHER_TEST: "the gate ran this test as the base has it, or else as the head does.",
    flags.HEADS_TEST: "the gate's base ran this test as the head has it.",
    flags.FAILS_BASES_TEST: "the gate's head fails this test as the base has it.",
    flags.NO_EXACT_CHECK: "on request, integer inputs did not have to give an exact result.",
    flags.NO_NAN_CHECK: "on request, a NaN or infinity in the inputs was not tried.",
    flags.OWN_COMPARISON: "the benchmark's own function judged the result.",
    flags.SKIPS: "on request, this group of checks was left out.",
    flags.REFUSES: "the kernel raised an error on this group of checks, which is no failure.",
    "accumulates in ": "it keeps its sums in this type, so a larger error was allowed.",
    "fits in L2": "the data stayed in the GPU's cache, so the GB/s are not the memory's.",
    "above peak": "the time is shorter than the hardware allows, so the row fails.",
    OTHER_TIMER: "it was timed in another way than the vendor's row, so it has no ratio.",
    HOST_BOUND: "launching the call takes the CPU longer than the GPU needs to run it, so outside "
    "a CUDA graph the GPU would wait.",
}


def meanings_of(found: Iterable[str]) -> dict[str, str]:
    """Results from another release may have a flag that this one does not know."""
    return {
        flag: meaning
        for flag in sorted(found)
        for key, meaning in FLAGS.items()
        if flag == key or (key.endswith(" ") and flag.startswith(key))
    }


def how_timed(job: Job) -> str:
    if not job.device:
        return ""
    if job.overhead:
        return "These are the CPU's times to make the call, without the GPU's work."
    if job.device == "cpu":
        return "These ran on the CPU."
    cache = job.cache.title()
    return f"{cache}: {TERMS[cache]}" + " The GPU ran with no rest." * job.sustained
