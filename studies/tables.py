"""`make tables`: classes as Markdown tables, with each implementation beside the card's limit.

Rows are validated and timed as under asv, but a class shares one process, which is several times
quicker. A fault that spoils that process therefore fails the rest of its class.
"""

import argparse
import functools
import itertools
import json
import statistics
import sys
import time
from contextlib import closing

from machmeter import ceilings
from machmeter.asv_glue.suite import Suite
from machmeter.asv_glue.versions import card_versions, library_versions
from machmeter.card import card_is_present
from machmeter.cli.families import suites
from machmeter.core import Case
from machmeter.errors import one_line
from machmeter.implementations import find
from machmeter.isolation import isolated
from machmeter.libraries import preload
from machmeter.operations import OPERATIONS, copy2d_case
from machmeter.trial import Trial
from studies import kernel_cases
from studies.markdown import markdown

Table = dict[str, dict[str, float | str]]  # seconds, or why there are none; by case, then column
OURS, LIMIT = "machmeter", "limit"
TIMEOUT_SECONDS = 3 * 3600  # hidet's builds
PLAIN_COPY_ROW = 4096  # CUDA's own copy is a third slower on an odd length

copy_rate = functools.cache(ceilings.copy_rate)
product_rate = functools.cache(ceilings.product_rate)


def time_row(suite: Suite, label: str, name: str) -> float | str:
    try:
        suite.setup(label, name)
        return float(statistics.median(suite.track_seconds(label, name)["samples"]))  # type: ignore
    except NotImplementedError:
        return "n/a"
    except Exception as error:
        print(f"{label} {name}: {one_line(error)}", file=sys.stderr)
        return "failed"
    finally:
        suite.teardown(label, name)


def limit(case: Case) -> float:
    """The roofline of a product. For a copy, a plain one of as many bytes with a cold L2."""
    operation = OPERATIONS[case.operation]
    moved = operation.bytes_moved(case)
    if flops := operation.flops(case):
        return max(moved / copy_rate(), flops / product_rate(case.precision))
    return plain_copy(moved // (2 * 4 * PLAIN_COPY_ROW))


@functools.cache
def plain_copy(rows: int) -> float:
    case = copy2d_case(rows, PLAIN_COPY_ROW, "float32")
    with closing(Trial(case, find("copy2d", "torch"), cache="cold")) as trial:
        return trial.measure().median


def measure_class(suite: Suite) -> Table:
    table: Table = {}
    for case, name in itertools.product(suite.cases, suite.by_name):
        row, start = table.setdefault(case.label, {}), time.perf_counter()
        row[name] = time_row(suite, case.label, name)
        took = round(time.perf_counter() - start, 3)
        print(json.dumps([case.label, name, row[name], took]), file=sys.stderr, flush=True)
    for case in suite.cases if OURS in suite.by_name else ():
        table[case.label][LIMIT] = limit(case)
    return table


def render(name: str, table: Table) -> str:
    """In µs. Where we have a kernel, the last rows give each column's time over ours."""
    columns = list(next(iter(table.values())))
    rows = [
        [label, *(each if isinstance(each, str) else _figure(each) for each in row.values())]
        for label, row in table.items()
    ]
    ratios = [
        [
            theirs / ours
            for row in table.values()
            if isinstance(theirs := row[column], float) and isinstance(ours := row.get(OURS), float)
        ]
        for column in columns
    ]
    if any(ratios):
        for title, summary in (("geometric mean", statistics.geometric_mean), ("least", min)):
            shown = (f"{summary(each):.2f}" if each else "" for each in ratios)
            rows.append([f"**over ours, {title}**", *shown])
    return markdown(rows, [f"`{name}`", *columns])


def _figure(seconds: float) -> str:
    microseconds = seconds * 1e6
    return f"{microseconds:.0f}" if microseconds >= 100 else f"{microseconds:#.3g}".rstrip(".")


def main() -> None:
    classes = {
        name: suite for name, suite in suites().items() if suite.device == "cuda"
    } | kernel_cases.CLASSES
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", metavar="CLASS", help="such as upstream.Eigen, or ours")
    chosen = []
    for asked in parser.parse_args().names:
        if not (found := [name for name in classes if name.lower().startswith(asked.lower())]):
            parser.error(f"no class begins with {asked!r}; choose from {', '.join(classes)}")
        chosen += found
    if not card_is_present():
        parser.error("there is no GPU")
    preload()
    print(isolated(card_versions, TIMEOUT_SECONDS) | library_versions())
    failed = False
    for name in chosen:
        table = isolated(functools.partial(measure_class, classes[name]()), TIMEOUT_SECONDS)
        print(render(name, table), flush=True)
        failed |= any("failed" in row.values() for row in table.values())
    sys.exit(failed)


if __name__ == "__main__":
    main()
