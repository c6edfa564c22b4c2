"""Launches each of our kernels on ragged tensors with no slack, for compute-sanitizer to watch."""

from unittest.mock import patch

import torch

from machmeter_kernels import _tma_matmul
from machmeter_kernels._tma_division import Division
from machmeter_kernels._tma_tile import TmaTile
from machmeter_kernels.batched_matmul import batched_matmul
from machmeter_kernels.contraction import contract
from machmeter_kernels.copy2d import copy2d
from machmeter_kernels.matmul import matmul
from machmeter_kernels.scaled_matmul import scaled_matmul
from machmeter_kernels.transpose import transpose

HALF, SINGLE, DOUBLE = torch.float16, torch.float32, torch.float64


def tensor(dtype, *shape):
    return torch.ones(shape, dtype=dtype).cuda()


for dtype in (HALF, SINGLE):
    copy2d(tensor(dtype, 131, 259), tensor(dtype, 131, 259))
    copy2d(tensor(dtype, 131, 264)[:, :259], tensor(dtype, 131, 272)[:, :259])
    copy2d(tensor(dtype, 259, 515), tensor(dtype, 515, 259).T)
    copy2d(tensor(dtype, 1259, 1515), tensor(dtype, 1515, 1259).T)  # shifted
    copy2d(tensor(dtype, 136, 200), tensor(dtype, 200, 136).T)
transpose(tensor(SINGLE, 5, 28, 3, 44), (3, 0, 2, 1), tensor(SINGLE, 44, 5, 3, 28))
transpose(tensor(SINGLE, 5, 7, 36), (1, 0, 2), tensor(SINGLE, 7, 5, 36))

for dtype, m, k, n in (
    (HALF, 67, 131, 45),
    (SINGLE, 67, 131, 45),
    (DOUBLE, 67, 131, 45),
    (HALF, 3, 4201, 70),  # split-K
    (HALF, 136, 200, 72),  # TMA
    (HALF, 8, 42000, 80),  # TMA, split-K through memory
    (HALF, 2040, 200, 2056),  # TMA, several tiles for each block
    (HALF, 649, 651, 653),  # packed
    (SINGLE, 648, 652, 656),  # TF32 through registers
    (SINGLE, 648, 652, 655),  # packed for TF32
):
    matmul(tensor(dtype, m, k), tensor(dtype, k, n), tensor(dtype, m, n), tf32=k == 652)

# Portable, TMA, transposed with split-K, and packed.
for m, k, n in ((67, 131, 45), (136, 208, 72), (8, 8208, 80), (649, 651, 653)):
    if torch.cuda.get_device_capability() >= (8, 9):
        a, b = (tensor(torch.float8_e4m3fn, rows, k) for rows in (m, n))
        scaled_matmul(a, b.T, tensor(HALF, m, n), tensor(SINGLE, m, 1), tensor(SINGLE, 1, n))

for tile in (
    TmaTile(64, 32, 1, cluster_k=4),
    TmaTile(128, 96, 2, cluster_m=2, cluster_n=2),
    TmaTile(192, 128, 3, cluster_k=2),
    TmaTile(192, 192, 3),  # its warpgroups take turns
):
    with patch.object(_tma_matmul, "divide_work", return_value=Division(tile, True, 1)):
        m = 131 + tile.n  # so that each has a plan of its own
        matmul(tensor(HALF, m, 1160), tensor(HALF, 267, 1160).T, tensor(HALF, m, 267))

batched_matmul(tensor(HALF, 3, 72, 40), tensor(HALF, 3, 40, 88), tensor(HALF, 3, 72, 88))  # TMA
batched_matmul(tensor(HALF, 3, 17, 33), tensor(HALF, 3, 33, 20), tensor(HALF, 3, 17, 20))
for dtype in (HALF, SINGLE):
    for equation, extents in (
        ("bkc,nk->cnb", dict(b=48, c=48, k=100, n=24)),  # woven
        ("bkc,nk->bnc", dict(b=7, c=40, k=72, n=84)),
        ("xikl,ljxk->jxi", dict(x=2, i=3, j=5, k=61, l=71)),  # split-K
    ):
        terms = equation.replace("->", ",").split(",")
        contract(equation, *(tensor(dtype, *map(extents.get, term)) for term in terms), tf32=True)
shapes = (24, 408, 392), (408, 376), (24, 376, 392)  # a copy, and then Hopper's matmul
contract("cda,db->cba", *(tensor(SINGLE, *shape) for shape in shapes), tf32=True)
contract("mk,kn->mn", tensor(HALF, 12008, 88), tensor(HALF, 88, 84), tensor(HALF, 12008, 84))
torch.cuda.synchronize()
print("launched them all")
