"""Everything of asv's that the plugin replaces. Each replacement gets the original first."""

import atexit
import errno
import functools
import http.server
import itertools
import json
import logging
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import asv
from asv import runner, util
from asv.commands import find, preview, run
from asv.commands.compare import Compare
from asv.commands.publish import Publish
from asv.console import log
from asv.results import Results

from machmeter.asv_glue.build_errors import CAUSES, first_error
from machmeter.asv_glue.spawner import SuiteSpawner, end_early
from machmeter.core.errors import BadInput
from machmeter.core.text import printable_lines
from machmeter.results.asv_format import BUILD_ERROR, AsvFile
from machmeter.results.export import save
from machmeter.results.files import replacing
from machmeter.results.history import changes_between
from machmeter.results.record import Record
from machmeter.results.rows import SUFFIX
from machmeter.results.store import Store
from machmeter.results.values import EVERYTHING, results_of

ADDRESS_VARIABLE = "MACHMETER_PREVIEW_ADDRESS"
TRIAL_VARIABLE = "MACHMETER_TRIAL_RESULTS"  # `machmeter run` follows a trial's records there
# These differ between runners of one kind, and asv draws a line for each value of a parameter.
INCIDENTAL = ("ram", "os")
GENERATED = ("graphs", "overview", "index.json", "info.json", "regressions.json", "regressions.xml")
Original = Callable[..., Any]


@functools.cache
def install() -> None:
    for owner, name, replacement in (
        (run, "run_benchmarks", _run_suites_in_the_service),
        (find, "run_benchmarks", _run_suites_in_the_service),
        (run.Run, "run", _store_no_trial),
        (run.Run, "run", _without_a_traceback),
        (find.Find, "run", _store_no_trial),
        (Results, "save", _save_to_the_logs),
        (Results, "remove_result", _note_removal),
        (Results, "rm", _remove_all),
        (util, "write_json", _write_in_one_step),
        (Compare, "print_table", _say_what_else_differs),
        (Publish, "run", _publish_or_say_why),
        (preview, "create_httpd", _listen_on_loopback),
    ):
        setattr(owner, name, _with_original(replacement, getattr(owner, name)))
    logging.getLogger().addFilter(_without_control_characters)  # asv writes to the root logger


def _with_original(replacement: Original, original: Original) -> Original:
    return lambda *arguments, **options: replacement(original, *arguments, **options)


@contextmanager
def in_one_line() -> Iterator[None]:
    """asv prints its own kind of error without a traceback."""
    try:
        yield
    except (BadInput, OSError) as error:
        raise util.UserError(str(error)) from None


def _run_suites_in_the_service(
    original: Original, benchmarks: Any, env: Any, **options: Any
) -> Any:
    if env.tool_name != "shared-virtualenv" or not any(n.endswith(SUFFIX) for n in benchmarks):
        end_early()
        return original(benchmarks, env, **options)
    if cpus := (options.get("extra_params") or {}).get("cpu_affinity"):
        end_early()
        os.sched_setaffinity(0, cpus)
    method = options["launch_method"] or env.launch_method
    asvs_own = functools.partial(runner.get_spawner, env, benchmarks.benchmark_dir, method)

    def get_spawner(*arguments: object, **named: object) -> SuiteSpawner:
        installed, appends = env.installed(method), options.get("append_samples", False)
        return SuiteSpawner(env, installed, benchmarks, options["results"], appends, asvs_own)

    with in_one_line(), patch.object(runner, "get_spawner", get_spawner):
        return original(benchmarks, env, **options)


def _store_no_trial(original: Original, conf: Any, *arguments: Any, **options: Any) -> Any:
    """A trial works on a copy of asv's files, where `NEW` and `continuous` still find them."""
    if any(map(options.get, ("dry_run", "quick", "skip_save"))):
        copy = os.environ.get(TRIAL_VARIABLE) or tempfile.mkdtemp(prefix="machmeter-")
        if TRIAL_VARIABLE not in os.environ:
            atexit.register(shutil.rmtree, copy, ignore_errors=True)
        if Path(conf.results_dir).is_dir():
            records = shutil.ignore_patterns("records")
            shutil.copytree(conf.results_dir, copy, ignore=records, dirs_exist_ok=True)
        conf.results_dir = copy
        log.info("This is a trial, so nothing is stored")
    return original(conf, *arguments, **options)


def _without_a_traceback(original: Original, *arguments: Any, **options: Any) -> Any:
    try:
        return original(*arguments, **options)
    except util.ProcessError as error:  # as for a range that a shallow clone lacks
        raise util.UserError(first_error(error)) from None


def _save_to_the_logs(original: Original, results: Any, folder: str) -> None:
    """asv would write back what it loaded earlier, and so undo a pull made in the meantime."""
    with in_one_line(), tempfile.TemporaryDirectory() as scratch:
        original(results, scratch)
        (path,) = Path(scratch).glob("*/*.json")
        file = AsvFile.from_json(json.loads(path.read_bytes()))
        if cause := CAUSES.get(file.place[1:]):
            file.header[BUILD_ERROR] = cause
        save(Store(folder), path.relative_to(scratch), file, vars(results).get("removed", ()))


def _note_removal(original: Original, results: Any, benchmark: str) -> None:
    original(results, benchmark)
    vars(results).setdefault("removed", set()).add(benchmark)


def _remove_all(original: Original, results: Any, folder: str) -> None:
    results.removed = {EVERYTHING}
    results.save(folder)


def _write_in_one_step(original: Original, path: str, *arguments: Any, **options: Any) -> None:
    with in_one_line(), replacing(Path(path).resolve()) as partial:
        original(str(partial), *arguments, **options)


def _say_what_else_differs(original: Original, conf: Any, *commits: str, **options: Any) -> Any:
    def timed(commit: str) -> dict[object, Record]:
        return {
            (results.machine, results.environment, record.job.key): record
            for results in results_of(Store(conf.results_dir), commit)
            if options.get("machine") in (None, results.machine)
            for record in results.records()
            if record.seconds
        }

    outcome = original(conf, *commits, **options)
    before, after = map(timed, commits)
    changes: Counter[str] = Counter()
    for old, new in ((before[row], after[row]) for row in before if row in after):
        other_gpu = old.card and new.card and old.card.uuid != new.card.uuid
        changes.update([*changes_between(old, new), *["another GPU"] * bool(other_gpu)])
    for change, rows in changes.items():
        log.warning(f"More than the commit differs in {rows} of the rows: {change}")
    return outcome


def _publish_or_say_why(original: Original, conf: Any, *arguments: Any, **options: Any) -> Any:
    _require_only_pages(Path(conf.html_dir))
    read, readings = Publish.iter_results, list[list[Any]]()

    def read_once(*arguments: Any) -> list[Any]:
        """asv reads twice, and fails on a commit that another process has stored in between."""
        if not readings:
            readings.append(list(read(*arguments)))
            for result, name in itertools.product(readings[0], INCIDENTAL):
                result.params.pop(name, None)
        return readings[0]

    try:
        with patch.object(Publish, "iter_results", read_once):
            return original(conf, *arguments, **options)
    except OSError as error:
        # A failed copy of a folder lists a source, a target and a cause for each file.
        cause = error.args[0][0][2] if isinstance(error, shutil.Error) else error
        raise util.UserError(f"cannot write the pages in {conf.html_dir}: {cause}") from None


def _require_only_pages(folder: Path) -> None:
    """asv deletes the folder before it publishes."""
    template = Path(asv.__file__).with_name("www")
    ours = {*GENERATED, *(each.name for each in template.iterdir())}
    ours |= {".git", ".nojekyll"} if (folder / "asv.js").exists() else set()  # from asv gh-pages
    if folder.is_dir() and (others := {each.name for each in folder.iterdir()} - ours):
        raise util.UserError(
            f"publishing would delete {folder / min(others)}, which is not one of the pages; "
            "give html_dir a folder of its own"
        )


def _listen_on_loopback(original: Original, handler: Any, port: int = 0) -> tuple[Any, str]:
    host = os.environ.get(ADDRESS_VARIABLE) or "127.0.0.1"
    for each in preview.random_ports(port, 5):
        try:
            return http.server.ThreadingHTTPServer((host, each), handler), f"http://{host}:{each}/"
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise util.UserError(f"cannot listen on {host}:{each}: {error}") from None
    raise util.UserError("the port is in use; name another with --port")


def _without_control_characters(record: logging.LogRecord) -> bool:
    """asv passes on whatever a build or a benchmark has printed, tracebacks too."""
    record.msg = printable_lines(str(record.msg))
    return True
