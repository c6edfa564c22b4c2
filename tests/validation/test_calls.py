"""`check` takes a call as people write it, and accepts what a rounding explains."""

import copy

import pytest
import torch
from torch import nn, randn

import machmeter
from support import tells_apart

pytestmark = pytest.mark.usefixtures("seeded")
QUICK = {"skip": ["values", "layouts", "sizes"]}


def test_keywords_go_to_both_functions():
    def shifted(x, *, by, times=1):
        return (x + by) * times

    def wrong(x, *, by, times):
        return x * times + by

    tells_apart(shifted, wrong, randn(8, 32), by=randn(32), times=3, reference=shifted)


@pytest.mark.parametrize("reference", [torch.add, lambda a, b: a + b])
def test_an_output_by_keyword(reference):
    def partly(a, b, out):
        torch.add(a[1:], b[1:], out=out[1:])

    a, b, out = randn(3, 8, 32)
    tells_apart(torch.add, partly, a, b, out=out, reference=reference, match=r"\[0, 0\] is nan")


def test_an_output_that_the_reference_lacks_is_named():
    report = machmeter.check(lambda x: (-x, x.sum()), randn(8, 32), reference=torch.neg, **QUICK)
    assert report.notes == ["output[1] is not judged, as the reference lacks it"]


def test_scratch_may_be_overwritten(device):
    def kernel(x, dy):
        return dy.mul_(x).sum(0)

    def reference(x, dy):
        return (x * dy).sum(0)

    x, dy = randn(8, 32, device=device), randn(8, 32, device=device)
    with pytest.raises(AssertionError, match=r'give scratch=\["dy"\]'):
        machmeter.check(kernel, x, dy, reference=reference)
    (row,) = machmeter.compare({"ours": kernel}, x, dy, reference=reference, scratch=["dy"])
    assert row.status == "ok"


@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: lambda x: m(x)], ids=["module", "closure"])
def test_a_convolution_with_a_bias_is_a_reference(wrap, device):
    module, x = nn.Conv2d(3, 4, 3, device=device), randn(2, 3, 8, 8, device=device)
    machmeter.check(wrap(copy.deepcopy(module)), x, reference=wrap(module), **QUICK)
    assert module.weight.grad is None


@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: lambda x: m(x)], ids=["module", "closure"])
def test_an_lstm_is_a_reference(wrap, device):
    module, x = nn.LSTM(8, 8, device=device), randn(4, 2, 8, device=device)
    machmeter.check(wrap(copy.deepcopy(module)), x, reference=module, **QUICK)


def test_autocast_with_a_parameter(device):
    module, x = nn.Linear(32, 32, device=device), randn(8, 32, device=device)
    with torch.autocast(device, torch.bfloat16):
        report = machmeter.check(module, x, reference=module, skip=["layouts", "sizes"])
        assert torch.is_autocast_cache_enabled()
    assert report.has("on parameters['weight'] times 32")


def sine_with(backward):
    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.sin()

        @staticmethod
        def backward(ctx, dy):
            return backward(*ctx.saved_tensors, dy)

    return Sine.apply


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (sine_with(lambda x, dy: torch.zeros_like(x)), r"backward pass: x\.grad.* is 0"),
        (sine_with(lambda x, dy: None), r"x\.grad.* is 0.*skip=\[\"backward\"\]"),
        (lambda x: x.detach().sin(), r"output has no gradient.*skip=\[\"backward\"\]"),
        (sine_with(lambda x, dy: x.cos() * dy.flatten()[0]), r"x\.grad"),
        (
            sine_with(lambda x, dy: x.cos() * dy.as_strided(x.shape, (x.shape[1], 1))),
            "in the backward pass, on upstream gradient",
        ),
    ],
)
def test_gradients_are_checked_unasked(wrong, message, device):
    x = randn(8, 32, device=device, requires_grad=True)
    with pytest.raises(AssertionError, match=message):
        machmeter.check(wrong, x, reference=lambda x: x.sin(), skip=["values"])
    report = machmeter.check(wrong, x, reference=torch.sin, skip=["values", "backward"])
    assert not [each for each in report.passed if "backward" in each.probe]
    with torch.no_grad():
        assert "backward (grad mode is off)" in str(
            machmeter.check(wrong, x, reference=torch.sin, **QUICK)
        )


def test_a_right_backward_pass_may_overwrite_its_upstream_gradient(device):
    x = randn(8, 32, device=device, requires_grad=True)
    right = sine_with(lambda x, dy: dy.contiguous().mul_(x.cos()))
    report = machmeter.check(right, x, reference=lambda x: x.sin())
    assert report.has("in the backward pass, on an expanded upstream gradient, as from sum()")
    assert not report.refused
    assert x.grad is None


def exponential(keep=lambda y: y, into=lambda y, dy: None):
    """`keep` gives what is saved for the backward pass, and `into` where the gradient goes."""

    class Exponential(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            y = x.exp()
            ctx.saved, ctx.y = keep(y.clone()), y.data
            return y

        @staticmethod
        def backward(ctx, dy):
            return torch.mul(ctx.saved, dy, out=into(ctx.y, dy))

    return Exponential.apply


@pytest.mark.parametrize("fault", ["saved values", "gradient", "output"])
def test_a_buffer_that_the_backward_pass_reuses(fault):
    workspace = torch.empty(8, 32)
    wrong = {
        "saved values": exponential(keep=workspace.copy_),
        "gradient": exponential(into=lambda y, dy: workspace),
        "output": exponential(into=lambda y, dy: y),
    }[fault]
    x = randn(8, 32, requires_grad=True)
    tells_apart(exponential(), wrong, x, reference=torch.exp, **QUICK, match="backward pass")


@pytest.mark.parametrize(("dtype", "scale"), [(torch.float16, 1.0), (torch.bfloat16, 32**-0.5)])
def test_torchs_fused_attention_passes_against_a_reference_in_float32(dtype, scale, device):
    def naive(q, k, v, is_causal, scale):
        scores = q.float() @ k.float().mT * scale
        future = torch.ones_like(scores, dtype=torch.bool).triu(1)
        return (scores.masked_fill(future, -torch.inf).softmax(-1) @ v.float()).to(q.dtype)

    inputs = (randn(1, 2, 48, 32, dtype=dtype, device=device, requires_grad=True) for _ in "qkv")
    fused = nn.functional.scaled_dot_product_attention
    machmeter.check(fused, *inputs, is_causal=True, scale=scale, reference=naive, skip=["layouts"])


def test_gradients_are_judged_under_deterministic_algorithms(device):
    x, wrong = randn(8, 32, device=device, requires_grad=True), sine_with(lambda x, dy: dy * x)
    torch.use_deterministic_algorithms(True)
    try:
        tells_apart(torch.sin, wrong, x, reference=torch.sin, **QUICK, match="grad")
    finally:
        torch.use_deterministic_algorithms(False)


def test_a_kernel_is_not_blamed_for_what_its_reference_does_too():
    def from_the_storage(x):
        return x.as_strided((2, 2), (1, 2), 0).clone()

    with pytest.raises(ValueError, match="the reference fails against itself"):
        machmeter.check(from_the_storage, randn(3, 3), reference=from_the_storage)


def test_a_module_made_in_inference_mode():
    with torch.inference_mode():
        module = nn.Linear(32, 16)
        assert machmeter.check(module, randn(8, 32), reference=module, **QUICK).passed


def test_running_statistics_are_varied():
    class Uncentred(nn.BatchNorm1d):
        def forward(self, x):
            return x * (self.running_var + self.eps).rsqrt() * self.weight + self.bias

    right, wrong = nn.BatchNorm1d(32).eval(), Uncentred(32).eval()
    with torch.no_grad():
        tells_apart(right, wrong, randn(8, 32), reference=right, match="running statistics")


def test_a_batch_as_large_as_a_modules_width_is_made_ragged():
    class InFours(nn.Linear):
        def forward(self, x):
            return super().forward(x) * (torch.arange(len(x)) < len(x) // 4 * 4)[:, None]

    right = nn.Linear(32, 16)
    with torch.no_grad():
        tells_apart(right, InFours(32, 16), randn(32, 32), reference=right, match="the batch alone")


def test_a_number_follows_its_extent_unless_it_names_a_block():
    def total(x, width, chunk_size):
        return x[:, : width // chunk_size * chunk_size].sum(1)

    def reference(x, width, chunk_size):
        return x.sum(1)

    right = lambda x, width, chunk_size: x[:, :width].sum(1) * width / x.shape[1]  # noqa: E731
    tells_apart(right, total, randn(8, 64), 64, 64, reference=reference, match="ragged")


def test_ties_that_a_probe_makes_are_left_out():
    def routed(x, gates):
        return x.gather(1, gates.topk(2).indices)

    def from_the_end(x, gates):
        return x.flip(1).gather(1, gates.flip(1).sort(descending=True, stable=True).indices[:, :2])

    report = machmeter.check(from_the_end, randn(32, 8), randn(32, 8), reference=routed)
    assert "on gates with rows of zeros (those values make ties" in str(report)


def test_each_outputs_gradient_is_checked_alone():
    class Both(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.set_materialize_grads(False)
            return 2 * x, 3 * x

        @staticmethod
        def backward(ctx, first, second):
            return None if first is None else 2 * first + (0 if second is None else 3 * second)

    x = randn(8, 32, requires_grad=True)
    with pytest.raises(AssertionError, match=r"of output\[1\] alone"):
        machmeter.check(Both.apply, x, reference=lambda x: (2 * x, 3 * x), **QUICK)


class Norm(nn.Module):
    def __init__(self, learns):
        super().__init__()
        self.gamma, self.learns = nn.Parameter(torch.ones(32)), learns

    def forward(self, x):
        gamma = self.gamma if self.learns else self.gamma.detach() + 0 * self.gamma
        return torch.rms_norm(x, (32,), gamma, 1e-6)


def test_a_parameters_gradient_is_checked_under_another_name():
    reference, x = nn.RMSNorm(32, 1e-6), randn(8, 32)
    tells_apart(Norm(True), Norm(False), x, reference=reference, **QUICK, match="weight'].grad")


def test_parameters_that_do_not_match_are_said_to_be_unchecked():
    report = machmeter.check(
        Norm(True), randn(8, 32), reference=nn.RMSNorm(32, 1e-6, False), **QUICK
    )
    assert "their gradients were not checked" in str(report)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_top_k_may_break_ties_in_any_way(dtype, device):
    def from_the_end(x, k=4):
        values, indices = x.flip(1).sort(dim=1, descending=True, stable=True)
        return values[:, :4], x.shape[1] - 1 - indices[:, k - 4 : k]

    def one_index_for_ties(x):
        values, _ = x.topk(4)
        return values, (x[:, None] == values[..., None]).int().argmax(2)

    x = (4 * randn(16, 64, device=device)).round().to(dtype)
    for wrong in (lambda x: from_the_end(x, 5), one_index_for_ties):
        tells_apart(from_the_end, wrong, x, reference=lambda x: x.topk(4), match="must be exactly")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_quantiser_may_multiply_by_a_reciprocal(dtype, device):
    def scale_of(x):
        return x.abs().amax(1, True).float().clamp(min=1e-12) / 127

    def reference(x):
        return (x / scale_of(x)).round().to(torch.int8)

    tells_apart(
        lambda x: (x * (1 / scale_of(x))).round().to(torch.int8),
        lambda x: (x / scale_of(x)).to(torch.int8),
        randn(64, 256, device=device).to(dtype),
        reference=reference,
        match="must be exactly",
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "fault",
    [
        lambda y: (y.view(torch.int32) & -(2**20)).view(torch.float32),
        lambda y: y * 0.94,
        lambda y: y.to(torch.float8_e5m2).float(),
    ],
    ids=["toward zero", "too small", "through e5m2"],
)
def test_a_float8_output_must_be_rounded_to_the_nearest(fault, dtype, device):
    def reference(x):
        return (x / (x.abs().amax(1, True) / 448)).to(torch.float8_e4m3fn)

    def kernel(step):
        return lambda x: step(x * (448 / x.abs().amax(1, True).float())).to(torch.float8_e4m3fn)

    right, x = kernel(lambda y: y.bfloat16()), randn(16, 128, device=device).to(dtype)
    tells_apart(right, kernel(fault), x, reference=reference, **QUICK, match="misrounded")


def last_maximum(x):
    return x.flip(1).max(1).values


def once_for_each_maximum(x):
    top = x.detach().amax(1, True)
    return top[:, 0] + ((x - x.detach()) * (x == top)).sum(1)


@pytest.mark.parametrize(
    ("reference", "wrong"),
    [
        (lambda x: x.amax(1), once_for_each_maximum),
        (lambda x: x.topk(1).values[:, 0], lambda x: 2 * last_maximum(x) - x.detach().amax(1)),
        (
            lambda x: nn.functional.max_pool1d(x, 32)[:, 0],
            lambda x: x.detach().amax(1) + 0 * x[:, 0],
        ),
    ],
    ids=["amax", "topk", "max_pool"],
)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_gradient_may_go_to_any_of_the_elements_that_tie(reference, wrong, dtype, device):
    x = randn(16, 32, device=device).clamp(max=1).to(dtype).requires_grad_()
    only = "in the backward pass"
    tells_apart(last_maximum, wrong, x, reference=reference, only=only, match=r"x\.grad")


@pytest.mark.parametrize("slopes", [(1, 1), (0, 0), (100, -99)])
def test_a_tie_between_two_inputs_shares_one_gradient(slopes):
    def maximum_with(*slopes):
        def maximum(a, b):
            at_a_tie = sum(s * (x - x.detach()) for s, x in zip(slopes, (a, b), strict=True))
            return torch.where(a == b, a.detach() + at_a_tie, torch.maximum(a, b))

        return maximum

    a, b = (randn(8, 32).round().roll(n).requires_grad_() for n in (0, 1))
    options = {"reference": torch.maximum, "only": "in the backward pass", "match": "grad"}
    tells_apart(maximum_with(1, 0), maximum_with(*slopes), a, b, **options)


def test_one_outputs_gradient_may_be_a_sum_that_cancels():
    def reference(x):
        return x.cumsum(1), (x * torch.logspace(-30, 0, len(x))[:, None]).sum(0)

    def with_a_remainder(x):
        total, last = reference(x)
        return total, last + 1e-8 * (x - x.detach()).sum(0)

    only = "in the backward pass of output[1] alone"
    x = randn(16, 32, requires_grad=True)
    assert machmeter.check(with_a_remainder, x, reference=reference, only=only).has(only)


def test_a_kernel_may_overflow_a_little_before_its_reference(device):
    def early(x):
        return (2 * (2 * x).exp()) / 2

    x = randn(64, 64).clamp(-3, 3).half().to(device)
    report = machmeter.check(early, x, reference=lambda x: (2 * x).exp(), only="on x plus a ramp")
    assert "overflows there too" in str(report)


def test_a_mask_that_overflows_on_any_inputs_excuses_no_nan(device):
    def masked(x):
        return x.tanh() + torch.full_like(x, -1e9, dtype=torch.float32).triu(1).to(x.dtype)

    def by_exponentials(x):  # infinity over infinity, once x is large
        grown = (2 * x.float()).exp()
        return ((grown - 1) / (grown + 1) + torch.full_like(grown, -1e9).triu(1)).to(x.dtype)

    x = torch.randn(32, 32).half().to(device)
    machmeter.check(masked, x, reference=masked)
    with pytest.raises(AssertionError, match="is nan"):
        machmeter.check(by_exponentials, x, reference=masked)


def test_where_the_reference_overflows_a_kernel_may_do_the_same_but_no_worse(device):
    def size(x):
        return (x * x).sqrt()

    x = torch.randn(64, 64).half().to(device)
    x[3, 5] = 300
    for right in (size, torch.abs):
        machmeter.check(right, x, reference=size, skip=["values"])
    with pytest.raises(AssertionError, match=r"\[3, 5\] is nan"):
        machmeter.check(lambda x: size(x).nan_to_num(posinf=torch.nan), x, reference=size)


def test_a_value_beyond_the_dtypes_range_may_be_infinite(device):
    def masked(x, mask):
        return (x + mask).log_softmax(-1)

    x = torch.randn(16, 64).half().to(device)
    mask = torch.zeros_like(x).masked_fill(torch.rand_like(x) < 0.3, torch.finfo(x.dtype).min)
    machmeter.check(lambda x, mask: masked(x.double(), mask).half(), x, mask, reference=masked)


@pytest.mark.parametrize("seed", range(4))
def test_a_softmax_that_subtracts_no_maximum_fails_on_a_small_input(seed):
    x = torch.randn(4, 32, generator=torch.Generator().manual_seed(seed)).clamp(max=2)
    with pytest.raises(AssertionError, match="is nan"):
        machmeter.check(lambda x: x.exp() / x.exp().sum(-1, True), x, reference=nn.Softmax(-1))


def test_an_ignored_row_gets_no_gradient():
    def reference(x, labels):
        return nn.functional.cross_entropy(x.float(), labels)

    def leaking(x, labels):
        leak = x[labels < 0].float().logsumexp(1).sum() / len(x)
        return reference(x, labels) + leak - leak.detach()

    x, labels = randn(16, 512).bfloat16().requires_grad_(), torch.arange(16).flip(0)
    only = "in the backward pass, on labels with labels of -100"
    tells_apart(reference, leaking, x, labels, reference=reference, only=only, match="-100")


def test_a_gradient_is_checked_when_the_first_input_needs_none(device):
    def wrong(x, weight):
        return x * (weight if x.requires_grad else weight.detach() + 0 * weight)

    x, weight = (randn(shape, device=device, requires_grad=True) for shape in ((8, 32), 32))
    tells_apart(torch.mul, wrong, x, weight, reference=torch.mul, **QUICK, match="needs no grad")


def test_a_gradient_of_the_wrong_shape_is_no_refusal():
    wrong = sine_with(lambda x, dy: (dy * x.cos())[:, : x.shape[1] // 8 * 8])
    x, skip = randn(8, 32, requires_grad=True), ["values", "state", "layouts"]
    with pytest.raises(AssertionError, match=r"ragged: .*invalid gradient"):
        machmeter.check(wrong, x, reference=torch.sin, skip=skip)


def two_layers(is_tied=False, learns=True):
    layers = nn.Sequential(nn.Linear(8, 8, False), nn.Linear(8, 8, False))
    layers[1].weight = layers[0 if is_tied else 1].weight.requires_grad_(learns)
    return layers


@pytest.mark.parametrize(
    ("ours", "theirs", "note"),
    [
        ({"is_tied": True}, {}, "the function ties 1.weight to 0.weight"),
        ({}, {"is_tied": True}, "the reference ties 1.weight to 0.weight"),
        ({"learns": False}, {}, "the function has frozen 1.weight"),
    ],
)
def test_a_module_keeps_its_own_tied_and_frozen_weights(ours, theirs, note):
    right, wrong, reference = two_layers(**theirs), two_layers(**ours), two_layers(**theirs)
    tells_apart(right, wrong, randn(4, 8), reference=reference, **QUICK, match=note)
    if not ours.get("is_tied"):
        with torch.no_grad():
            assert machmeter.check(wrong, randn(4, 8), reference=reference, **QUICK).passed


def test_a_module_in_another_mode_is_named():
    with pytest.raises(AssertionError, match="in eval mode, and the reference is in training"):
        machmeter.check(nn.BatchNorm1d(8).eval(), randn(4, 8), reference=nn.BatchNorm1d(8), **QUICK)


def test_outputs_that_share_memory_unlike_the_references_are_named():
    def kernel(x):
        return x, *[-x] * 2

    def notes(reference):
        return machmeter.check(kernel, randn(8, 32), reference=reference, **QUICK).notes

    assert not notes(kernel)
    assert notes(lambda x: (x.clone(), -x, -x)) == [
        "output[0] has the memory of x, and the reference's does not",
        "output[2] has the memory of output[1], and the reference's does not",
    ]


@pytest.mark.gpu
def test_tf32_is_named_where_it_would_explain_a_failure():
    def in_tf32(a, b):
        return (a.view(torch.int32) & -8192).view(torch.float32) @ b

    a, b = randn(64, 256, device="cuda"), randn(256, 32, device="cuda")
    with pytest.raises(AssertionError, match="give tf32=True"):
        machmeter.check(in_tf32, a, b, reference=torch.mm)
    machmeter.check(in_tf32, a, b, reference=torch.mm, tf32=True)
