"""A user's file of implementations, most of them faulty. Loaded only in child processes."""

import os
import signal
import subprocess
import time
from pathlib import Path

import torch

import machmeter

print("noise from an import")
if "ASV" not in os.environ:
    torch.cuda.is_available()  # starts CUDA, which a forked process could not use again


def register(name, kernel):
    machmeter.implementation("matmul", name=name)(lambda case, *x: lambda: kernel(*x))


def right(a, b, out):
    torch.matmul(a, b, out=out)


def hang(a, b, out):
    helper = subprocess.Popen(["sleep", "30"])
    print("hanging", os.getpid(), helper.pid, flush=True)
    Path(os.environ.get("HANG_MARKER", os.devnull)).write_text("")
    torch.cuda._sleep(30 * 10**9) if a.is_cuda else time.sleep(60)


def bad_address(a, b, out):
    if not a.is_cuda:
        os.kill(os.getpid(), signal.SIGSEGV)
    import cupy

    cupy.RawKernel('extern "C" __global__ void f() { *(int*)8 = 1; }', "f")((1,), (1,), ())


register("mine", right)
register("=1+1|<b>[red]", right)
register("noisy", lambda *x: (os.write(1, b"noise"), right(*x)))
register("wrong", lambda a, b, out: out.zero_())
register("greedy", lambda a, b, out: a.new_empty(2**46))
register("exits", lambda a, b, out: os._exit(3))
register("bad-address", bad_address)
register("hangs", hang)
