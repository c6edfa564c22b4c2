"""Our transpose: on the GPU, or in Triton's interpreter where there is none."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from machmeter.operations import transpose_case
from strided import EXTENTS, after_writing, strided
from support import validate

pytest.importorskip("triton")

from machmeter_kernels.transpose import transpose


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize(
    ("equation", "extents"),
    [
        ("ab->ba", dict(a=131, b=70)),
        ("abc->bac", dict(a=9, b=11, c=37)),  # the fastest axis stays
        ("abc->abc", dict(a=9, b=11, c=37)),
        ("abcd->dbca", dict(a=28, b=1, c=5, d=28)),
        ("abcde->eadcb", dict(a=3, b=12, c=7, d=7, e=12)),
        ("abcdef->fedcba", dict(a=7, b=5, c=3, d=5, e=7, f=4)),
    ],
)
def test_transpose(equation, extents, dtype, triton_device):
    validate(transpose_case(equation, dtype, **extents), "machmeter", triton_device)


@settings(max_examples=60)
@given(data=st.data(), shape=st.lists(EXTENTS, max_size=6))
def test_any_rank_and_strides(data, shape, triton_device):
    axes = data.draw(st.permutations(range(len(shape))))
    src, _ = strided(data, shape, triton_device, broadcast=True)
    out, whole = strided(data, [shape[axis] for axis in axes], triton_device)
    expected = after_writing(src.permute(axes), out, whole.fill_(9))
    transpose(src, axes, out)
    assert torch.equal(whole, expected)


def test_an_empty_tensor_writes_nothing(triton_device):
    whole = torch.ones(3, 4, device=triton_device)
    transpose(whole.new_zeros(0, 3), (1, 0), whole[:, :0])
    assert whole.all()


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ((0, 0), r"\(0, 0\) is not an order of the 2 axes"),
        ((0,), r"\(0,\) is not an order of the 2 axes"),
        ((1, 0), r"must be \(3, 2\), not \(2, 3\)"),
    ],
)
def test_wrong_axes_are_a_clear_error(axes, message):
    with pytest.raises(ValueError, match=message):
        transpose(torch.zeros(2, 3), axes, torch.zeros(2, 3))
