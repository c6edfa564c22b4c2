"""Hopper's matmul in each way of dividing its work. Only the rules can be tested without a GPU."""

import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from machmeter import matmul_case
from strided import after_writing
from support import check_fully, integers, validate

pytest.importorskip("triton")

from machmeter.implementations import find
from machmeter_kernels import _gpu, _packing, _tma_matmul
from machmeter_kernels._tma_division import Division, Operand, Problem, band_rows
from machmeter_kernels._tma_estimate import divide_work
from machmeter_kernels._tma_tile import TmaTile
from machmeter_kernels.batched_matmul import batched_matmul
from machmeter_kernels.matmul import matmul

DIVISIONS = {
    "plain": Division(TmaTile(64, 48, 1), False, 1),
    "two on an SM": Division(TmaTile(128, 64, 1, resident=2), True, 1),
    "pairs": Division(TmaTile(256, 96, 2, cluster_n=2), False, 1),
    "fours": Division(TmaTile(192, 64, 3, cluster_m=2, cluster_n=2), True, 1),
    "one buffer to store from": Division(TmaTile(192, 128, 3), False, 1),
    "split through memory": Division(TmaTile(128, 112, 2, cluster_m=2), True, 3),
    "split in a cluster": Division(TmaTile(64, 32, 1, cluster_k=4), False, 1),
    "split in a pair": Division(TmaTile(256, 64, 2, cluster_k=2), True, 1),
}


@pytest.fixture
def hopper():
    if not _gpu.limits(torch.device("cuda")).has_tma:
        pytest.skip("this GPU is not a Hopper")


@pytest.fixture(params=DIVISIONS)
def division(request, hopper, monkeypatch):
    monkeypatch.setattr(_tma_matmul, "divide_work", lambda *_: DIVISIONS[request.param])
    return DIVISIONS[request.param]


@pytest.mark.gpu
@pytest.mark.usefixtures("division")
@pytest.mark.parametrize(
    "case",
    [
        matmul_case(328, 840, 520, "float16", "NN"),
        matmul_case(2056, 776, 1416, "bfloat16", "TT"),  # more tiles than SMs
        matmul_case(333, 840, 519, "bfloat16", "NT"),  # TMA cannot store these rows
        matmul_case(5, 840, 264, "float16", "NT"),
        matmul_case(24, 840, 8, "float16", "TN"),
        matmul_case(333, 420, 268, "tf32", "NT"),
        matmul_case(333, 1680, 264, "float8_e4m3", "NT", scales="row"),
        matmul_case(1333, 2960, 1264, "float8_e4m3", "NT", scales="tensor"),
    ],
    ids=lambda case: case.label,
)
def test_each_division_passes_validation(case):
    check_fully(case, find("matmul", "machmeter"), "cuda")


@pytest.mark.gpu
@pytest.mark.parametrize(("m", "k", "n"), [(332, 420, 268), (2052, 200, 1412)])
def test_each_division_takes_tf32_through_registers(m, k, n, division):
    layout = "NN" if division.transposed else "TT"
    check_fully(matmul_case(m, k, n, "tf32", layout), find("matmul", "machmeter"), "cuda")


@pytest.mark.parametrize(
    ("layout", "m", "n", "packed"),
    [
        ("NN", 1024, 1024, ""),
        ("TT", 1024, 1024, ""),
        ("TN", 2048, 1024, "b"),
        ("TN", 1024, 2048, "a"),
        ("TN", 2047, 1024, "a"),
        ("NN", 1024, 1023, "b"),
    ],
)
def test_hopper_packs_tf32_only_until_one_operand_runs_along_k(layout, m, n, packed, monkeypatch):
    monkeypatch.setattr(_gpu, "WITHOUT_A_GPU", _gpu.H100)
    monkeypatch.setattr(_packing, "copy_rows", lambda *copies, **options: None)
    a = torch.empty(m, 512) if layout[0] == "N" else torch.empty(512, m).T
    b = torch.empty(512, n) if layout[1] == "N" else torch.empty(n, 512).T
    new_a, new_b = _packing.pack_operands(a, b, tf32=True)
    assert _tma_matmul.suits_tma(new_a, new_b, tf32=True)
    moved = (new.data_ptr() != old.data_ptr() for new, old in ((new_a, a), (new_b, b)))
    assert "".join(itertools.compress("ab", moved)) == packed


@pytest.mark.gpu
@pytest.mark.usefixtures("division")
@pytest.mark.parametrize("window", ["aligned", "columns", "stepped"])
def test_it_writes_only_the_outputs_window(window):
    a, b = integers(300, 840, device="cuda").half(), integers(840, 264, device="cuda").half()
    whole = a.new_zeros(640, 640)
    out = {"aligned": whole[3:, 8:], "columns": whole.T[8:, 5:], "stepped": whole[1::2, 1::2]}[
        window
    ]
    expected = after_writing((a.float() @ b.float()).half(), out := out[:300, :264], whole)
    matmul(a, b, out)
    assert torch.equal(whole, expected)


@pytest.mark.gpu
@pytest.mark.usefixtures("hopper")
@pytest.mark.parametrize("layout", ["NN", "NT", "TN", "TT"])
@pytest.mark.parametrize("precision", ["bfloat16", "tf32"])
def test_a_batch(precision, layout):
    validate(matmul_case(200, 88, 136, precision, layout, batch=150), "machmeter", "cuda")


@pytest.mark.gpu
@pytest.mark.usefixtures("hopper")
@pytest.mark.parametrize("tile", [TmaTile(192, 192, 3), TmaTile(128, 192, 2, cluster_n=2)])
def test_warpgroups_take_turns_whether_or_not_k_fills_the_ring(tile, monkeypatch):
    monkeypatch.setattr(_tma_matmul, "divide_work", lambda *_: Division(tile, False, 1))
    for steps in range(1, 2 * tile.stages(2) + 1):
        a, b = (integers(rows, 64 * steps, device="cuda").half() for rows in (400, 392))
        matmul(a, b.T, out := a.new_empty(400, 392))
        assert torch.equal(out, (a.float() @ b.T.float()).half())


@pytest.mark.gpu
@pytest.mark.usefixtures("hopper")
def test_a_batch_that_shares_one_operand_and_interleaves_the_other():
    a = integers(200, 5, 72, device="cuda").half().transpose(0, 1)
    b = integers(72, 136, device="cuda").half().expand(5, 72, 136)
    batched_matmul(a, b, out := a.new_empty(5, 200, 136))
    assert torch.equal(out, (a.float() @ b.float()).half())


@pytest.mark.gpu
@pytest.mark.usefixtures("hopper")
def test_a_kernel_that_starts_early_waits_for_the_result_before_it():
    """Each product reads what the last one wrote, and overwrites what that one read."""
    turn = torch.eye(1024, device="cuda").half().roll(1, 0)
    start = integers(1024, 1024, device="cuda").half()
    x, y = start.clone(), torch.empty_like(start)
    matmul(turn, x, y)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for _ in range(50):
            matmul(turn, x, y)
            matmul(turn, y, x)
    graph.replay()
    assert torch.equal(x, start.roll(100, 0))


@given(st.integers(1, 2**31 - 1), st.integers(0, 2**31 - 1))
def test_a_multiplication_gives_the_quotient(divisor, number):
    _, multiplier, shift = _tma_matmul.divisor_fields(divisor)
    assert multiplier < 2**32
    for each in (number, number - number % divisor, max(number - number % divisor - 1, 0)):
        assert each * multiplier >> shift == each // divisor


extents = st.integers(1, 300) | st.integers(1, 200_000)


@given(
    st.sampled_from([1, 7]), extents, extents, extents, st.sampled_from([1, 2, 4]), st.booleans()
)
def test_the_chosen_division_fits_the_gpu(batch, m, n, k, item_bytes, b_by_k):
    a, b = Operand(by_k=True, alignment=128), Operand(b_by_k or item_bytes == 1, alignment=128)
    problem = Problem(batch, m, n, k, item_bytes, a, b, out_by_rows=True, tma_stores=True)
    tile, transposed, splits = divide_work(problem, {1: 132, 2: 132, 4: 120})
    assert transposed or b.by_k or item_bytes == 2  # only A can go through registers
    assert min(tile.stages(2), tile.stages(4)) >= 2  # a step is held until the next has begun
    assert splits == 1 or batch == 1
    assert splits * tile.cluster_k <= problem.steps
    assert tile.received_bytes <= tile.stages(max(item_bytes, 2)) * tile.stage_bytes


@pytest.mark.parametrize(
    ("tile", "stages", "buffers"),
    [(TmaTile(192, 192, 3), 4, 1), (TmaTile(128, 256, 2), 4, 2), (TmaTile(192, 64, 3), 5, 2)],
)
def test_only_a_short_ring_takes_a_store_buffer_for_another_stage(tile, stages, buffers):
    assert (tile.stages(2), tile.chunk_buffers(2)) == (stages, buffers)


@pytest.mark.parametrize(
    ("m", "k", "rows"), [(1024, 1024, 4), (8192, 1024, 8), (8192, 128, 1), (256, 1024, 2)]
)
def test_the_band_is_square_for_one_wave_and_a_row_for_a_shallow_matmul(m, k, rows):
    a = b = Operand(by_k=True, alignment=128)
    problem = Problem(1, m, 1024, k, 2, a, b, out_by_rows=True, tma_stores=True)
    assert band_rows(problem, Division(TmaTile(128, 64, 2), False, 1), {1: 132}) == rows
