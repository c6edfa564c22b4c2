"""Your own kernel, for `machmeter bench --load implementation.py --impl mine`."""

import torch

import machmeter


@machmeter.implementation("matmul", name="mine")
def mine(case, a, b, out):
    if a.ndim > 2:
        raise machmeter.Unavailable("this kernel takes no batch")
    return machmeter.Stage(lambda: torch.mm(a, b, out=out), details={"tile": 128})
