"""What a reader must know about a figure. Records store these texts, so they never change."""

THROTTLED = "throttled"
SHARED = "shared"
DISTURBANCES = frozenset({THROTTLED, SHARED})
THROTTLING_UNKNOWN = "throttling unknown"
SHARING_UNKNOWN = "sharing unknown"
TOO_LARGE = "too large"
BAD_DECLARATION = "bad declaration"
NOT_IN_COMMIT = "not in this commit"
CANNOT_CALL = "cannot be called"
OWN_ADAPTER = "own adapter"
OWN_TEST = "the commit's own test"
HAS_OWN_TEST = "has its own version of the test"
OTHER_TEST = "the other version of the test"
HEADS_TEST = "the head's version of the test"
FAILS_BASES_TEST = "fails the base's test"
NO_GPU = "there is no GPU"

NO_EXACT_CHECK = "no exact check"
NO_NAN_CHECK = "no NaN check"
OWN_COMPARISON = "own comparison"
SKIPS, REFUSES = "skips ", "refuses "  # and then a family of probes

OVERLAP = "calls overlap"
UNJOINED = "unjoined stream"
SLOWER_IN_GRAPH = "slower in a graph"
NOT_CROSS_CHECKED = "not cross-checked"
CHANGES_INPUTS = "changes its inputs"
FAILED_AFTER_OTHERS = "failed after other rows"
WRONG_AFTER_OTHERS = "wrong after other rows"
FAILED_LATER = "failed in a later run"
WRONG_EARLIER = "wrong in an earlier run"
ONE_STREAM = "other streams unseen"
WAITS = "waits for the GPU"
NO_TRACE = "GPU time unknown"
NOISY = "noisy"
UNEVEN = "uneven"
ACCUMULATES = "adds to .grad"
ZEROS = "inputs of zeros"
UNSETTLED = "clock unsettled"
NOT_KEPT_BUSY = "GPU not kept busy"

# Tables print these below the rows, and `measure` gives them as warnings.
ADVICE = {
    OVERLAP: "back to back, one call starts before the last has ended, so each call was timed "
    "alone. To time the overlap as well, put several calls in one callable.",
    UNJOINED: "the call leaves work on another stream, which a graph would miss, so it was timed "
    "by a trace. End the call with current_stream().wait_stream(other).",
    SLOWER_IN_GRAPH: "the call takes longer as a graph's node, as a memcpy can, so it was timed by "
    "a trace. To time the node, pass a graph's replay as the call.",
    NOT_CROSS_CHECKED: "the call launches more kernels than a stream can queue, so it was timed "
    "only as a graph, with the gaps between its kernels. Time its parts to check the figure.",
    CHANGES_INPUTS: "an array is reordered in place or differs after every call, so the timed "
    "calls did not see your values. Unless that is random output, pass reset= to restore it.",
    ONE_STREAM: "before driver 555, work on a stream that the call never joins is not timed. If it "
    "uses other streams, end the call with current_stream().wait_stream(other).",
    WAITS: "the call holds the host up until the GPU has caught up, as .item() does. The time is "
    "the GPU's alone, and a program also pays for the wait, which the wall time shows.",
    NO_TRACE: "a graph cannot hold the call, and CUPTI is absent or in use by a profiler, so this "
    "is the wall time. Run it without the profiler.",
    NOISY: "its time moved by over 5% while it was measured, and the machine's speed does not "
    "explain that. Try a quieter machine, or raise MACHMETER_HOST_SECONDS.",
    UNEVEN: "the mean call takes over 15% longer than the quickest, as when a cache is flushed "
    "now and then. average_seconds has the mean, and so has the figure if it is 50% longer.",
    ACCUMULATES: "each backward pass adds to gradients that are there, and the figure includes "
    "that. Set .grad to None in the call, or use torch.autograd.grad.",
    ZEROS: "an array holds only zeros, which draw less power than real values and can run 10% "
    "faster. If it is an input, fill it with random values.",
    UNSETTLED: "the time still moved by over 2% within the last second. Run it again, now that "
    "the GPU is warm.",
    NOT_KEPT_BUSY: "resets, evictions or the host took over a fifth of the time, so the load was "
    "not the call's alone, and no energy is given.",
    OWN_ADAPTER: "the commit was called by the adapter in its own benchmarks, which differs from "
    "today's. The reference and the case are today's.",
    FAILED_LATER: "the time is from an earlier run of this commit. A later one raised an error or "
    "crashed, perhaps as the benchmarks had changed. That run's record has the cause.",
    WRONG_EARLIER: "an earlier run of this commit gave a wrong answer. Unless the benchmarks have "
    "changed since, look for a race, or for a fault on only some GPUs.",
    FAILED_AFTER_OTHERS: "it failed in a worker that had run other rows, and then ran in a fresh "
    "one, which gave the figure. The record's message has the failure.",
    WRONG_AFTER_OTHERS: "its answer was wrong in a worker that had run other rows, and right in a "
    "fresh one. Look for a race, or for a cache that an earlier case has filled.",
}


def is_declared(flag: str) -> bool:
    """Whether the flag says that validation was relaxed on request."""
    return flag in (NO_EXACT_CHECK, NO_NAN_CHECK, OWN_COMPARISON) or flag.startswith(
        ("accumulates in ", SKIPS)
    )
