"""Our kernels: on the GPU, or in Triton's interpreter where there is none."""

import pytest
import torch

from machmeter.core.errors import TooLarge
from machmeter.operations import contraction_case, copy2d_case, matmul_case, transpose_case
from strided import after_writing
from support import integers, validate

pytest.importorskip("triton")

from machmeter_kernels import _packing, _shifted_transpose
from machmeter_kernels.contraction import contract
from machmeter_kernels.copy2d import copy2d
from machmeter_kernels.matmul import matmul
from machmeter_kernels.transpose import transpose


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize(
    ("m", "k", "n", "layout"),
    [
        (1, 1, 1, "NN"),
        (64, 128, 32, "NT"),
        (67, 131, 45, "NN"),
        (1, 70, 300, "TT"),
        (600, 3, 70, "TN"),
        (3, 4201, 70, "NT"),  # deep enough to be split along k
        # Aligned, so that TMA can fetch them.
        (1, 72, 200, "NT"),
        (136, 200, 72, "NN"),
        (72, 24, 136, "TT"),
        (8, 4200, 80, "NT"),
        (80, 4200, 8, "TN"),
    ],
)
@pytest.mark.slow
def test_matmul(m, k, n, layout, kernel_precision, triton_device):
    validate(matmul_case(m, k, n, kernel_precision, layout), "machmeter", triton_device)


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize("layout", ["NN", "NT", "TN", "TT"])
@pytest.mark.parametrize(("m", "k", "n"), [(131, 37, 129), (136, 64, 130), (7, 40, 136)])
@pytest.mark.slow
def test_matmul_with_packed_operands(m, k, n, layout, kernel_precision, triton_device, monkeypatch):
    monkeypatch.setattr(_packing, "LEAST_MULTIPLIES", 0)
    validate(matmul_case(m, k, n, kernel_precision, layout), "machmeter", triton_device)


@pytest.mark.parametrize("name", ["machmeter", "triton32"])
@pytest.mark.parametrize("layout", ["row", "column", "pitched", "transposing"])
@pytest.mark.parametrize(
    ("m", "n", "dtype"),
    [
        (1, 1, "float32"),
        (1, 70, "float64"),
        (70, 1, "bfloat16"),
        (65, 131, "float16"),
        (3, 4200, "float32"),
    ],
)
def test_copy2d(m, n, dtype, layout, name, triton_device):
    validate(copy2d_case(m, n, dtype, layout), name, triton_device)


@pytest.mark.parametrize(
    "kernel", [matmul, lambda *tensors: contract("mk,kn->mn", *tensors)], ids=["matmul", "contract"]
)
def test_products_take_stepped_broadcast_and_empty_views(kernel, triton_device):
    a = integers(70, 90, device=triton_device)[1::2, 2::3]
    b = integers(30, 1, device=triton_device).expand(30, 21)
    whole = torch.zeros(63, 70, device=triton_device)
    expected = after_writing(a @ b, out := whole[::3, 1::2].T, whole)
    kernel(a, b, out)
    assert torch.equal(whole, expected)

    kernel(a[:, :0], b[:0], out)
    assert not whole.any()
    kernel(a[:0], b, out[:0])


@pytest.mark.parametrize("layout", ["NN", "TT"])
def test_a_deep_matmul_packs_both_operands_into_whole_lines(layout, triton_device):
    validate(matmul_case(129, 259, 131, "float16", layout), "machmeter", triton_device)


@pytest.mark.parametrize(("m", "n"), [(300, 72), (72, 300), (3, 520), (257, 258)])
def test_copy2d_transposes_a_narrow_matrix(m, n, triton_device):
    validate(copy2d_case(m, n, "float16", "transposing"), "machmeter", triton_device)


def test_matmul_keeps_within_aligned_windows(triton_device):
    a, b = (integers(90, 96, device=triton_device).half()[5:, 8:] for _ in range(2))
    whole = torch.zeros(80, 96, dtype=torch.float16, device=triton_device)
    a, b, out = a[:67, :45], b[:45, :70], whole[3:70, 8:78]
    expected = after_writing((a.float() @ b.float()).half(), out, whole)
    matmul(a, b, out)
    assert torch.equal(whole, expected)


def test_copy2d_takes_stepped_and_broadcast_views(triton_device):
    stepped = integers(70, 90, device=triton_device)[1::2, 2::3]
    for src in (stepped, stepped[:1].expand(35, 30)):
        whole = torch.zeros(90, 70, device=triton_device)
        expected = after_writing(src, out := whole[::3, 1::2].T, whole)
        copy2d(src, out)
        assert torch.equal(whole, expected)


@pytest.mark.parametrize("first_column", [0, 3, 8])
def test_copy2d_leaves_what_is_beside_a_ragged_window(first_column, triton_device):
    src = integers(70, 304, device=triton_device).half()
    window = slice(1, 68), slice(first_column, first_column + 277)
    whole = torch.zeros_like(src)
    expected = after_writing(src[window], whole[window], whole)
    copy2d(src[window], whole[window])
    assert torch.equal(whole, expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize(
    ("rows", "columns", "pitches"),
    [
        (64, 128, (65, 131)),
        (113, 216, (115, 218)),  # the most columns that two float16 tiles cover
        (64, 217, (67, 217)),
        (64, 220, (69, 221)),  # likewise for four float32 tiles
        (64, 221, (71, 223)),
        (70, 129, (72, 133)),  # only the output is unaligned
        (67, 169, (70, 176)),  # only the source is
        (131, 129, (64, 129)),  # the source's lines overlap
    ],
)
def test_copy2d_transposes_lines_that_start_anywhere(
    rows, columns, pitches, dtype, triton_device, monkeypatch
):
    monkeypatch.setattr(_shifted_transpose, "LEAST_ELEMENTS", 0)
    length = (columns - 1) * pitches[0] + rows
    values = (torch.arange(length, device=triton_device) % 2039).to(dtype)  # exact in float16
    src = values.as_strided((rows, columns), (1, pitches[0]))
    whole = torch.full((rows + 1, pitches[1]), -1.0, dtype=dtype, device=triton_device)
    out = whole[:rows, :columns]
    assert _shifted_transpose.suits_shifting(src, out)
    expected = after_writing(src, out, whole)
    copy2d(src, out)
    assert torch.equal(whole, expected)


@pytest.mark.gpu
def test_offsets_beyond_32_bits():
    memory = torch.empty(2**32 + 64, dtype=torch.float16, device="cuda")
    a = memory.as_strided((5, 48), (2**30, 1))
    a.copy_(integers(5, 48, device="cuda"))
    b = integers(48, 20, device="cuda").half()
    for x, y in ((a, b), (a.T, b[:5])):
        outputs = x.new_empty(2, len(x), 20)
        matmul(x, y, outputs[0])
        contract("mk,kn->mn", x, y, outputs[1])
        assert (outputs == x.contiguous() @ y).all()
    copy2d(a, copied := a.new_empty(5, 48))
    assert torch.equal(copied, a)
    transpose(a, (1, 0), transposed := a.new_empty(48, 5))
    assert torch.equal(transposed, a.T)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "case",
    [
        copy2d_case(46400, 46401, "float16", "row"),
        copy2d_case(46400, 46401, "float16", "transposing"),
        transpose_case("abc->cab", "float16", a=1300, b=1290, c=1288),
        matmul_case(46400, 16, 46400, "float16"),
        matmul_case(2**21 + 8, 1025, 16, "float16"),
        contraction_case("adb,cd->cba", "float16", a=4104, b=4096, c=8, d=128),
    ],
    ids=lambda case: case.label,
)
def test_more_elements_than_32_bits_can_count(case):
    try:
        validate(case, "machmeter", "cuda")
    except TooLarge as refusal:
        pytest.skip(str(refusal))


def test_what_is_not_supported_is_a_clear_error():
    x = torch.zeros(2, 3)
    with pytest.raises(ValueError, match=r"cannot multiply \(2, 3\) by \(2, 3\) into \(2, 3\)"):
        matmul(x, x, x)
    with pytest.raises(ValueError, match=r"cannot copy \(2, 3\) to \(3, 2\)"):
        copy2d(x, x.T)
    with pytest.raises(TypeError, match=r"an input is torch\.float64"):
        copy2d(x.double(), x)
    with pytest.raises(TypeError, match=r"torch\.int32 is not supported"):
        copy2d(x.int(), x.int())
    with pytest.raises(ValueError, match="broadcast view"):
        copy2d(x, x[:1].expand(2, 3))
    with pytest.raises(ValueError, match="'k' has extents 3 and 2"):
        contract("ik,kj->ij", x, x, x)
    with pytest.raises(ValueError, match="once in two or three terms"):
        contract("ii,ij->ij", x, x, x)
