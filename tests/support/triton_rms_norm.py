import torch
import triton
import triton.language as tl


@triton.jit
def kernel(x, weight, out, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    places, inside = tl.program_id(0) * width + columns, columns < width
    row = tl.load(x + places, inside, 0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row) / width + 1e-6)
    tl.store(out + places, row * scale * tl.load(weight + columns, inside), inside)


def rms_norm(x, weight):
    out, (rows, width) = torch.empty_like(x), x.shape
    kernel[(rows,)](x, weight, out, width, triton.next_power_of_2(width))
    return out
