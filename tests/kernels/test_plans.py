"""A later call repeats the first one's launches, whatever else differs."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from support import integers

pytest.importorskip("triton")

from machmeter_kernels import _launches
from machmeter_kernels.batched_matmul import batched_matmul
from machmeter_kernels.contraction import contract
from machmeter_kernels.copy2d import copy2d
from machmeter_kernels.matmul import matmul
from machmeter_kernels.scaled_matmul import scaled_matmul
from machmeter_kernels.transpose import transpose

SHAPES = {
    "portable": (67, 131, 45),
    "TMA": (136, 200, 72),
    "split-K": (8, 42000, 80),
    "packed": (649, 651, 653),
}


def operands(m, k, n, offset=0, seed=0):
    def matrix(rows, columns):
        values = integers(offset + rows * columns + seed, device="cuda").half()
        return values[offset:][: rows * columns].view(rows, columns)

    return matrix(m, k), matrix(k, n), matrix(m, n)


def assert_multiplies(a, b, out, function=matmul):
    function(a, b, out)
    assert torch.equal(out, (a.double() @ b.double()).to(out.dtype))


@pytest.mark.gpu
@pytest.mark.parametrize("path", SHAPES)
def test_new_operands_are_right_at_any_alignment(path):
    held = [operands(*SHAPES[path], at, seed) for seed, at in enumerate((0, 0, 1, 8, 1))]
    for each in held:
        assert_multiplies(*each)
    assert _launches._plans_for.cache_info()[:2] == (3, 2)  # hits and misses


@pytest.mark.gpu
def test_a_plan_for_one_tensor_given_twice_is_not_used_for_two():
    a, b, out = operands(64, 64, 64)
    for second in (a, b.flip(0), a):
        assert_multiplies(a, second, out)


@pytest.mark.gpu
def test_threads_share_a_plan_on_streams_of_their_own():
    def work(seed):
        with torch.cuda.stream(torch.cuda.Stream()):
            for each in range(20):
                assert_multiplies(*operands(*SHAPES["split-K"], seed=seed + each))

    work(0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


@pytest.mark.gpu
def test_a_plan_keeps_no_tensor_alive():
    tensors = operands(*SHAPES["TMA"])
    matmul(*tensors)
    storages = [weakref.ref(each.untyped_storage()) for each in tensors]
    del tensors
    gc.collect()
    assert [each() for each in storages] == [None] * 3


@pytest.mark.gpu
def test_a_graph_holds_a_planned_call_and_its_scratch_memory():
    a, b, out = operands(*SHAPES["packed"])
    matmul(a, b, out)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        matmul(a, b, out)
    assert_multiplies(a.neg_(), b, out, lambda *_: graph.replay())


def test_torch_compile_takes_them_whole(triton_device):
    @torch.compile(fullgraph=True, backend="aot_eager")
    def transposed_product(a, b):
        product, out = a.new_empty(len(a), b.shape[1]), a.new_empty(b.shape[1], len(a))
        matmul(a + 1, b, product)
        copy2d(product.T, out)
        return out

    a, b = integers(24, 40, device=triton_device), integers(40, 8, device=triton_device)
    assert torch.equal(transposed_product(a, b), ((a + 1) @ b).T)


def test_torch_compile_takes_contractions_and_transposes_whole(triton_device):
    @torch.compile(fullgraph=True, backend="aot_eager")
    def chain(a, b):
        product, turned, out = a.new_empty(3, 5, 4), a.new_empty(4, 3, 5), a.new_empty(4, 7)
        batched_matmul(a + 1, b, product)
        transpose(product, (2, 0, 1), turned)
        contract("nbm,bmk->nk", turned, a, out)
        return out

    a, b = integers(3, 5, 7, device=triton_device), integers(3, 7, 4, device=triton_device)
    assert torch.equal(chain(a, b), torch.einsum("bmn,bmk->nk", (a + 1) @ b, a))


def test_torch_compile_takes_a_scaled_matmul_whole(float8_device):
    @torch.compile(fullgraph=True, backend="aot_eager")
    def halved(a, b, scale):
        out = a.new_empty(len(a), len(b))
        scaled_matmul(a.to(torch.float8_e4m3fn), b.to(torch.float8_e4m3fn).T, out, scale, scale / 8)
        return out

    a, b = integers(24, 48, device=float8_device), integers(8, 48, device=float8_device)
    assert torch.equal(halved(a, b, a.new_full((), 2)), a @ b.T / 2)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
def test_a_plan_takes_new_scales(float8_device):
    a, b, out = (each.float() for each in operands(136, 208, 72))
    narrow = a.to(torch.float8_e4m3fn), b.T.contiguous().to(torch.float8_e4m3fn).T
    scales = [(a[:, [i]].contiguous(), b[[i]].contiguous()) for i in range(3)]
    for by_row, by_column in scales:
        scaled_matmul(*narrow, out, by_row, by_column)
        assert torch.equal(out, (a.double() @ b.double()).float() * by_row * by_column)
    assert _launches._plans_for.cache_info().misses == 1
