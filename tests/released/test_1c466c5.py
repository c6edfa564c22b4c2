"""What release 1c466c5 promised. surface.py made the files in 1c466c5/ from it.

Never edit those files or loosen these tests: a change that fails here would break a user.
"""

import json
import math
import subprocess
from pathlib import Path

import pytest
from asv.results import iter_results

from commands import machmeter
from histories import example_history_of
from machmeter.results.rows import rows_of

from . import surface

UNDOCUMENTED = {"--cold_iters", "--get_all_iters"}


def released(part):
    return json.loads(Path(__file__).with_name("1c466c5").joinpath(f"{part}.json").read_text())


def test_every_series_keeps_its_name_its_labels_and_its_version():
    today = surface.rows()
    for name, (version, *axes) in released("rows").items():
        assert today[name][0] == version
        for labels, todays in zip(axes, today[name][1:], strict=True):
            assert set(labels) <= set(todays), name


def test_every_function_takes_what_it_took():
    today = surface.parameters()
    for function, parameters in released("parameters").items():
        assert all(each in today[function] for each in parameters), function
        assert not [
            each
            for each in today[function]
            if each[2] and each not in parameters and "VAR" not in each[1]
        ]
        by_place = [each for each in parameters if "POSITIONAL" in each[1]]
        assert today[function][: len(by_place)] == by_place


def test_every_command_keeps_its_flags():
    today = surface.flags()
    for command, flags in released("flags").items():
        assert set(flags) - UNDOCUMENTED <= set(today[command])


def test_the_corpus_keeps_each_kernel_on_its_side():
    """tests/studies/test_corpus.py holds validation to those verdicts."""
    today = surface.corpus()
    for verdict, names in released("corpus").items():
        assert set(names) <= set(today[verdict])


def times_by_asv(folder):
    times = {}
    for result in iter_results(str(folder)):
        for name in result.get_all_result_keys():
            params = result.get_result_params(name)
            values, stats = (
                result.get_result_value(name, params),
                result.get_result_stats(name, params),
            )
            for row, value, its in zip(rows_of(name, params), values, stats, strict=True):
                if value and not math.isnan(value):
                    spread = pytest.approx((its["q_75"] - its["q_25"]) / 2 / value, abs=1e-4)
                    times[result.commit_hash, *row.key] = value, spread
    return times


@pytest.mark.parametrize(("release", "points"), [("3cf44fd", 260), ("1c466c5", 1256)])
def test_every_stored_time_opens_and_survives_a_push_and_a_pull(release, points, tmp_path):
    folder = example_history_of(release, tmp_path / "clone")
    stored = times_by_asv(folder / "results")
    assert len(stored) == points

    def reported():
        rows = json.loads(machmeter("report", "--history", "--format=json", cwd=folder).stdout)
        assert all(row["method"] for row in rows if row["seconds"])  # its record was found
        return {
            (
                row["commit"],
                f"{row['benchmark']}.track_seconds",
                row["case"],
                row["implementation"],
            ): (row["seconds"], row["spread"])
            for row in rows
            if row["seconds"]
        }

    assert reported() == stored
    subprocess.run(["git", "init", "--quiet", "--bare", remote := tmp_path / "remote"], check=True)
    identity = dict.fromkeys(("GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME", "EMAIL"), "test")
    machmeter("results", "push", "--remote", remote, cwd=folder, **identity)
    (folder / "results").rename(tmp_path / "gone")
    machmeter("results", "pull", "--remote", remote, cwd=folder)
    assert reported() == stored
    assert times_by_asv(folder / "results").keys() == stored.keys()
