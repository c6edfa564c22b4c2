"""How machmeter calls this project. Only the callable that is returned is timed."""

import machmeter
from machmeter import subject


@machmeter.implementation("matmul", name="ours", arrays="torch")  # torch, cupy or numpy
def ours(case, a, b, out):
    # From the commit that asv has built. Where a commit lacks it, the rows are n/a.
    # To skip a dtype or a device, raise machmeter.errors.Unavailable("why").
    matmul = subject.load("mylib", "matmul")
    return lambda: matmul(a, b, out)
