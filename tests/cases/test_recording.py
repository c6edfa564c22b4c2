"""`record_cases` on single calls and on real libraries' models, and `bench` on what it wrote."""

import contextlib
import importlib
import json
import re

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from commands import machmeter
from machmeter import Suite, read_cases, record_cases
from machmeter.core import Job
from machmeter.core.errors import BadInput
from machmeter.operations import MATMUL
from machmeter.report.totals import print_totals
from machmeter.results.record import Record
from support import validate


@pytest.fixture
def recorded(tmp_path):
    def recorded(run):
        with record_cases(path := tmp_path / "model.jsonl"):
            run()
        lines = map(json.loads, path.read_text().splitlines())
        return {each.get("label") or each["not_recorded"]: each["count"] for each in lines}

    recorded.path = tmp_path / "model.jsonl"
    return recorded


def ones(*shape, dtype=torch.float32):
    return torch.ones(shape, dtype=dtype)


CALLS = {
    "2x3x4-float32-NT-bias": lambda: nn.functional.linear(ones(2, 3), ones(4, 3), ones(4)),
    "10x3x4-float32-NN": lambda: ones(5, 2, 3) @ ones(3, 4),
    "2x3x4-float32-TN-lda=9-offset_a=1": lambda: ones(3, 9)[:, 1:3].T @ ones(3, 4),
    "2x3x4-float32-NN-strides_a=6x2": lambda: ones(2, 6)[:, ::2] @ ones(3, 4),
    "2x3x4-float32-NN-alpha=2-beta=0.5": lambda: ones(2, 4).addmm_(
        ones(2, 3), ones(3, 4), beta=0.5, alpha=2
    ),
    "2x3x4-float32-NN-strides_c=1x0-beta=1": lambda: ones(2, 1).addmm(ones(2, 3), ones(3, 4)),
    "batch5-2x3x4-float32-NN-lda=15-stride_a=3-stride_b=0": lambda: torch.bmm(
        ones(2, 5, 3).transpose(0, 1), ones(3, 4).expand(5, 3, 4)
    ),
    "batch5-2x3x4-float32-NT": lambda: torch.einsum("bik,bjk->bij", ones(5, 2, 3), ones(5, 4, 3)),
    "2x3x4-float32-NN-ldc=8": lambda: torch.mm(ones(2, 3), ones(3, 4), out=ones(2, 8)[:, :4]),
    "2x3x1-float32-NN": lambda: ones(2, 3) @ ones(3),
    "1x3x1-complex64-NN": lambda: ones(3, dtype=torch.cfloat) @ ones(3, dtype=torch.cfloat),
    "2x0x4-float32-NN": lambda: ones(2, 0) @ ones(0, 4),
    "2x3x4-int8-NN": lambda: torch._int_mm(
        ones(2, 3, dtype=torch.int8), ones(3, 4, dtype=torch.int8)
    ),
    "16x32x16-float8_e4m3-NT-scales=tensor": lambda: torch._scaled_mm(
        *(a := ones(16, 32, dtype=torch.float8_e4m3fn), a.T, ones(), ones()),
        out_dtype=torch.bfloat16,
    ),
    "bac-abc-a3b2c20-float32": lambda: ones(2, 3, 4, 5).transpose(0, 1).contiguous(),
    "ab-ab-a2b3-float32-strides_src=8x1": lambda: ones(2, 8)[:, :3].contiguous(),
    "ab-ab-a2b3-float32-strides_src=1x0": lambda: ones(2, 3).copy_(ones(2, 1)),
}


@pytest.mark.parametrize("label", CALLS)
def test_a_call_is_recorded_as_it_ran_and_its_case_passes(recorded, label):
    for mode in (contextlib.nullcontext(), torch.inference_mode(), torch.device("meta")):
        with mode:
            assert recorded(CALLS[label]) == {label: 1}
    (case,) = read_cases(
        recorded.path, "matmul" if label[0].isdigit() or "batch" in label else "transpose"
    )
    assert case.label == label
    validate(case, "torch", "cpu")


def test_the_backward_pass_is_recorded_and_results_are_unchanged(recorded):
    layer, x = nn.Linear(3, 4), torch.randn(2, 3, requires_grad=True)
    (expected,) = torch.autograd.grad(layer(x).sum(), x)
    found = recorded(lambda: [layer(x).sum().backward() for _ in range(2)])
    products = {"2x3x4-float32-NT-bias": 2, "2x4x3-float32-NN-strides_a=0x0": 2}
    assert products.items() <= found.items()
    assert torch.equal(x.grad, 2 * expected)


def test_inference_mode_makes_no_calls_of_its_own(recorded):
    model, x = nn.Sequential(nn.Linear(3, 4), nn.Dropout(), nn.SiLU()).eval(), ones(5, 2, 3)
    importlib.import_module("torch._decomp.decompositions")
    with torch.inference_mode():
        assert recorded(lambda: model(x)) == {"10x3x4-float32-NT-bias": 1}


def test_a_failed_run_leaves_an_earlier_file_and_a_bad_path_is_refused_at_once(recorded, tmp_path):
    recorded(CALLS["2x3x1-float32-NN"])
    with pytest.raises(RuntimeError):
        recorded(lambda: ones(2, 3) @ ones(4, 5))
    assert len(read_cases(recorded.path)) == 1
    with pytest.raises(BadInput, match="folder is missing"), record_cases(tmp_path / "no" / "x"):
        pytest.fail("the model ran")


@pytest.mark.slow
def test_a_70b_llama_needs_no_gpu_and_no_weights(recorded):
    transformers = pytest.importorskip("transformers")
    config = transformers.LlamaConfig(
        hidden_size=8192, intermediate_size=28672, num_hidden_layers=80, vocab_size=128256,
        num_attention_heads=64, num_key_value_heads=8, use_cache=False,
    )  # fmt: skip
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(config).to(torch.bfloat16)
        tokens = torch.zeros(1, 2048, dtype=torch.long)
    found = recorded(lambda: model(tokens, use_cache=True).logits.square().sum().backward())
    assert found["2048x8192x28672-bfloat16-NT"] == 2 * 80
    assert found["28672x2048x8192-bfloat16-TN"] == 2 * 80  # the weights' gradients
    assert found["scaled_dot_product_attention"] == 80
    weights = sum(each.weight.numel() for each in model.modules() if isinstance(each, nn.Linear))
    flops = sum(case.count * MATMUL.flops(case) for case in read_cases(recorded.path))
    assert flops == pytest.approx(6 * 2048 * weights, rel=1e-6)


@pytest.mark.slow
def test_a_convolutional_network_goes_from_recording_to_totals(recorded):
    transformers = pytest.importorskip("transformers")
    config = transformers.ConvNextConfig(num_stages=2, hidden_sizes=[8, 16], depths=[2, 1])
    model, images = transformers.ConvNextForImageClassification(config), torch.randn(2, 3, 32, 32)
    with FlopCounterMode(display=False) as counted:
        model(images)
    assert recorded(lambda: model(images.mT.contiguous()))["convolution"] == 5
    cases = read_cases(recorded.path)
    products = counted.get_flop_counts()["Global"]
    assert sum(case.count * MATMUL.flops(case) for case in cases) == sum(
        flops for operator, flops in products.items() if "mm" in str(operator)
    )
    suite = type("Model", (Suite,), {"cases": cases, "implementations": ("torch",)})
    assert "128x8x32-float32-NT-bias" in suite().params[0]

    done = machmeter("bench", "--cases", recorded.path, "--device=cpu", "--impl=torch,numpy")
    assert "is not run: convolution × 5" in done.stderr
    for operation in ("matmul", "transpose"):
        assert re.search(rf"{operation} +numpy +(\d+) of \1 ", done.stdout)
    assert "Where most time is lost" in done.stdout


def test_totals_are_weighted_and_say_what_an_implementation_left_out(recorded, capsys):
    recorded(lambda: [ones(m, 1) @ ones(1, 1) for m in [2] * 10 + [3]])
    often, once = read_cases(recorded.path)

    def row(case, name, seconds=None, **rates):
        job, status = Job(case=case, implementation=name), "ok" if seconds else "skipped"
        return Record(job=job, status=status, seconds=seconds, **rates)

    print_totals(
        [
            row(once, "torch", 5, vendor_ratio=1, ceiling_share=0.8),
            row(once, "ours"),
            row(often, "torch", 2, vendor_ratio=1, ceiling_share=0.25),
            row(often, "ours", 1, vendor_ratio=2, ceiling_share=0.5),
        ],
        "table",
    )
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "matmul torch 2 of 2 25.00 s 1.00× 36%" in lines
    assert "matmul ours 1 of 2 10.00 s 2.00× 50%" in lines
    assert lines[-2:] == [
        "2x1x1-float32-NN torch 20.00 s 80% ours 10.00 s 15.00 s",
        "3x1x1-float32-NN torch 5.000 s 20% torch 1.000 s",
    ]
