"""The real benchmark classes, and a way to call one as asv does."""

from machmeter.cli.bench.families import suites

SUITES = list(suites().values())


def name_of(suite):
    return f"{suite.__module__.split('.')[-1]}.{suite.__name__}"


def track(suite, *labels):
    benchmark = suite()
    try:
        benchmark.setup(*labels)
        return benchmark.track_seconds(*labels)
    finally:
        benchmark.teardown(*labels)
