"""Writes the two files of studies/shapes, from models and from a seeded generator.

The files are kept, so that a new release of transformers cannot move a shape between the halves.
"""

import csv
import importlib
import math
import random
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch

import machmeter
from machmeter.cli.bench.families import suites
from studies.kernel_cases import HALVES

# Each has the sizes that transformers gives it by default.
DECODERS = ("gpt2", "gemma", "phi3", "falcon", "mistral", "gpt_neox", "starcoder2")
LAYOUTS = ("NN", "NT", "TN", "TT")
KINDS = ("skinny", "deep", "ragged", "small", "batched")
FROM_EACH_MODEL, OF_EACH_KIND = 16, 24
# Beyond these, validating in float64 would take most of a study's time and memory.
MOST_MULTIPLIES, MOST_ELEMENTS = 2**38, 2**28


class Shape(NamedTuple):
    batch: int
    m: int
    k: int
    n: int
    layout: str

    @classmethod
    def of(cls, case: machmeter.Case) -> "Shape":
        *batch, m, k, n = case.extents.values()
        return cls(math.prod(batch), m, k, n, case.layout)

    def fits(self) -> bool:
        batch, m, k, n, _ = self
        is_matmul = k > 1  # a rotary embedding's angles are an outer product
        largest = batch * max(m * k, k * n, m * n)
        return is_matmul and batch * m * k * n <= MOST_MULTIPLIES and largest <= MOST_ELEMENTS


def model_shapes(name: str) -> list[Shape]:
    """Those of a training step and, for a decoder, of a prefill and of two decoding steps."""
    transformers = importlib.import_module("transformers")
    config = transformers.AutoConfig.for_model(name, num_hidden_layers=1)
    is_decoder = name in DECODERS
    kind = transformers.AutoModelForCausalLM if is_decoder else transformers.AutoModel
    with torch.device("meta"), TemporaryDirectory() as folder:
        model = kind.from_config(config, attn_implementation="eager").bfloat16()

        def run(batch: int, tokens: int, **options: object) -> Any:
            ids = torch.zeros(batch, tokens, dtype=torch.long)
            return model(torch.zeros(batch, 3, 224, 224) if name == "vit" else ids, **options)

        with machmeter.record_cases(path := Path(folder, "cases.jsonl")):
            run(*((2, 1024) if is_decoder else (32, 384)))[0].sum().backward()
            for batch in (1, 24) if is_decoder else ():
                with torch.no_grad():
                    run(batch, 1, past_key_values=run(batch, 333, use_cache=True).past_key_values)
        return [Shape.of(case) for case in machmeter.read_cases(path, "matmul")]


def generated_shapes(kind: str, rng: random.Random) -> Iterator[Shape]:
    def extent(least: int, most: int, multiple: int = 8) -> int:
        drawn = math.exp(rng.uniform(math.log(least), math.log(most)))
        return max(1, round(drawn / multiple)) * multiple

    def skinny() -> tuple[int, ...]:
        m, n = rng.sample([extent(1, 96, 1), extent(1024, 32768)], 2)
        return 1, m, extent(512, 16384), n

    draw: Callable[[], tuple[int, ...]] = {
        "skinny": skinny,
        "deep": lambda: (1, extent(32, 1024), extent(8192, 262144), extent(32, 1024)),
        "ragged": lambda: (1, *(extent(200, 6000, 1) for _ in "mkn")),
        "small": lambda: (1, *(extent(16, 768) for _ in "mkn")),
        "batched": lambda: (extent(2, 512, 1), *(extent(16, 2048) for _ in "mkn")),
    }[kind]
    for index in range(OF_EACH_KIND):
        # Neighbours go to different halves, so each pair shares a layout.
        layout = LAYOUTS[index // 2 % len(LAYOUTS)]
        while not (shape := Shape._make((*draw(), layout))).fits():
            pass
        yield shape


def main() -> None:
    rng = random.Random(0)
    cases = (case for suite in suites().values() for case in suite().cases)
    seen = {Shape.of(case) for case in cases if case.operation == "matmul"}
    rows = []
    for name in (*DECODERS, "bert", "vit"):
        fresh = sorted({each for each in model_shapes(name) if each.fits()} - seen)
        chosen = rng.sample(fresh, min(FROM_EACH_MODEL, len(fresh) // 2 * 2))
        seen.update(chosen)
        rows += [(name, *each, "bfloat16") for each in chosen]
    for kind in KINDS:
        rows += [(kind, *each, rng.choice(HALVES)) for each in generated_shapes(kind, rng)]
    for first, name in enumerate(("tuning.csv", "held_out.csv")):
        with Path(__file__).with_name("shapes").joinpath(name).open("w", newline="") as file:
            header = ("name", *Shape._fields, "dtype")
            csv.writer(file, lineterminator="\n").writerows([header, *rows[first::2]])


if __name__ == "__main__":
    main()
