"""`make model_totals`: the sum of a model's rows against the profiler's time for the same calls.

The model has two layers of Llama 3 8B and its vocabulary. It runs one training step in bfloat16.
"""

import importlib
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile

import machmeter
from machmeter.runner.versions import gpu_versions
from machmeter.runner.worker import isolated
from studies.markdown import markdown

TOKENS, STEPS = 2048, 3
MATMULS = ("aten::mm", "aten::addmm", "aten::bmm", "aten::baddbmm")


def training_step() -> Callable[[], None]:
    transformers = importlib.import_module("transformers")
    config = transformers.LlamaConfig(
        hidden_size=4096, intermediate_size=14336, num_attention_heads=32, num_key_value_heads=8,
        num_hidden_layers=2, vocab_size=128256,
    )  # fmt: skip
    with torch.device("cuda"):
        model = transformers.LlamaForCausalLM(config).bfloat16()
        tokens = torch.randint(config.vocab_size, (1, TOKENS))

    def step() -> None:
        model.zero_grad()
        model(tokens, labels=tokens).loss.backward()
        torch.cuda.synchronize()

    return step


def record_and_profile(path: Path) -> float:
    step, totals = training_step(), []
    with machmeter.record_cases(path):
        step()
    for _ in range(STEPS):
        with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiler:
            step()
        events = [each for each in profiler.key_averages() if each.key in MATMULS]
        totals.append(sum(each.device_time_total for each in events) / 1e6)
    return float(statistics.median(totals))


def sum_of_rows(path: Path, cache: str) -> float:
    counts = {case.label: case.count or 1 for case in machmeter.read_cases(path, "matmul")}
    options = ["--cases", str(path), "--impl=torch", f"--cache={cache}", "--format=json"]
    rows = subprocess.check_output([sys.executable, "-m", "machmeter", "bench", "matmul", *options])
    return float(sum(counts[row["case"]] * row["seconds"] for row in json.loads(rows)))


if __name__ == "__main__":
    print(isolated(gpu_versions, 60))
    with tempfile.TemporaryDirectory() as folder:
        recording = Path(folder, "model.jsonl")
        profiled = isolated(lambda: record_and_profile(recording), 300)
        totals = {"torch's profiler, in the model": profiled}
        totals |= {f"`bench`, {each} L2": sum_of_rows(recording, each) for each in ("hot", "cold")}
    table = [[name, f"{t * 1e3:.2f}", f"{t / profiled - 1:+.1%}"] for name, t in totals.items()]
    print(markdown(table, ["the step's matmuls", "ms", "difference"]))
