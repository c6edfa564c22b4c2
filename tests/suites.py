"""The real benchmark classes, and a way to call one as asv does."""

import inspect

from machmeter_benchmarks import contraction, copy2d, matmul, overhead, plan_cache

from machmeter.asv_glue.suite import Suite

SUITES = [
    suite
    for module in (contraction, copy2d, matmul, overhead, plan_cache)
    for _, suite in inspect.getmembers(module, inspect.isclass)
    if issubclass(suite, Suite) and suite is not Suite
]


def name_of(suite):
    return f"{suite.__module__.split('.')[-1]}.{suite.__name__}"


def track(suite, *labels):
    benchmark = suite()
    try:
        benchmark.setup(*labels)
        return benchmark.track_seconds(*labels)
    finally:
        benchmark.teardown(*labels)
