"""`machmeter bench` on declared operations."""

import csv
import io
import json

import pytest

from commands import machmeter
from support import ROOT

LOAD = ("--load", ROOT / "docs/examples/operation.py", "--device", "cpu")


def test_settings_from_the_command_line():
    words = ("bench", "rms_norm", "ROWS=8", "width=1,024", "--dtype", "bf16", *LOAD)
    rows = json.loads(machmeter(*words, "--format", "json").stdout)
    assert [(row["implementation"], row["status"]) for row in rows] == [
        ("torch", "ok"),
        ("fused", "ok"),
    ]
    assert rows[1]["operation"] == "rms_norm"
    assert rows[1]["settings"] == {"rows": 8, "width": 1024, "dtype": "bfloat16"}


def test_settings_from_a_table_for_a_built_in_declaration(tmp_path):
    (table := tmp_path / "cases.csv").write_text("Our sizes\n\nWidth;Rows;note\n64;8;x\n32;4;\n")
    options = ("--impl=torch", "--device=cpu", "--format=csv", "--cases", table)
    done = machmeter("bench", "softmax", *options)
    rows = list(csv.DictReader(io.StringIO(done.stdout)))
    assert [row["case"] for row in rows] == ["rows=8-width=64-float32", "rows=4-width=32-float32"]
    assert rows[0]["settings"] == "rows=8; width=64; dtype=float32"
    assert "note" in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("rms_norm rows=8", "rms_norm needs a value for width"),
        ("rms_norm rows=8 wdth=8", "unknown setting of rms_norm 'wdth'"),
        ("rms_norm rows=8 width=8 --layout NT", "unknown setting of rms_norm 'layout'"),
        ("rms_norm rows=8 width=16..8", "width=16..8 is not a rising range"),
        ("rms_norm rows=many width=8", "the inputs of rms_norm cannot be made"),
        ("rms_nrom rows=8", "unknown operation or class 'rms_nrom'"),
    ],
)
def test_bad_input(words, message):
    assert message in machmeter("bench", *words.split(), *LOAD, status=2).stderr
