"""`machmeter.check` and `machmeter.compare`."""

import numpy as np
import pytest
import torch

import machmeter
from machmeter.core.errors import BadInput


def reference(x, weight):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight


def fused(x, weight):
    return torch.rms_norm(x, weight.shape, weight, 1e-6)


def no_epsilon(x, weight):
    return torch.rms_norm(x, weight.shape, weight, 0.0)


@pytest.fixture
def arguments(device):
    torch.manual_seed(0)
    return [torch.randn(*shape, device=device).bfloat16() for shape in ((16, 256), (256,))]


def test_check_passes_a_right_kernel_and_says_where_a_wrong_one_fails(arguments):
    machmeter.check(fused, *arguments, reference=reference)
    said = r"on x times 2\^-9: output\[\d+, \d+\] is .* an error of .* the plain reference's is"
    with pytest.raises(AssertionError, match=said):
        machmeter.check(no_epsilon, *arguments, reference=reference)


def test_the_callers_tensors_and_settings_are_left_alone(arguments):
    (x, weight), before = arguments, arguments[0].clone()
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    machmeter.check(torch.Tensor.mul_, x, weight, reference=lambda x, w: x.copy_(x * w))
    assert torch.equal(x, before)
    assert torch.equal(state, torch.get_rng_state())
    assert (threads, torch.get_default_dtype()) == (torch.get_num_threads(), torch.float32)


def test_a_declared_operation_serves_as_the_reference(arguments):
    from machmeter_benchmarks import nn

    machmeter.check(fused, *arguments, reference=nn.rms_norm)
    with pytest.raises(AssertionError):
        machmeter.check(no_epsilon, *arguments, reference=nn.rms_norm)


def test_a_function_gets_the_kind_of_array_that_it_was_given():
    x = np.random.default_rng(0).normal(size=(8, 64)).astype(np.float32)
    machmeter.check(lambda x: np.cumsum(x, axis=1), x, reference=lambda x: x.cumsum(1))
    with pytest.raises(AssertionError):
        machmeter.check(lambda x: np.cumsum(x, axis=0), x, reference=lambda x: x.cumsum(1))


def test_compare_times_only_what_is_right(arguments):
    functions = {"fused": fused, "<b>wrong</b>": no_epsilon, "broken": lambda x, weight: 1 / 0}
    good, wrong, broken = rows = machmeter.compare(functions, *arguments, reference=reference)
    assert [row.status for row in rows] == ["ok", "wrong", "error"]
    assert good.seconds > 0 < good.vendor_ratio
    assert wrong.seconds is broken.seconds is None
    assert "ZeroDivisionError" in broken.message
    assert repr(rows).splitlines()[2].split()[:2] == ["16x256-256-bfloat16", "fused"]
    assert "<table>" in rows._repr_html_()
    assert "<b>" not in rows._repr_html_()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: machmeter.check(abs, 3, reference=abs), BadInput, "one at least is an array"),
        (lambda x: machmeter.check(x, x, reference=abs), TypeError, "must be a function"),
        (lambda x: machmeter.compare([abs], x, reference=abs), TypeError, "functions by name"),
        (lambda x: machmeter.compare({"a": abs}, x, reference=print), BadInput, "returns no"),
    ],
)
def test_misuse(call, error, message):
    with pytest.raises(error, match=message):
        call(torch.ones(4))
