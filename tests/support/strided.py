"""Hypothesis strategies for tensors that lie in memory in any order, with gaps."""

import torch
from hypothesis import strategies as st

from support import integers

EXTENTS = st.sampled_from([1, 2, 3, 4, 5, 8])


def strided(data, shape, device, broadcast=False):
    """A view of that shape, and the whole buffer that it lies in."""
    strides, length = [0] * len(shape), 1
    for axis in data.draw(st.permutations(range(len(shape)))):
        if broadcast and data.draw(st.integers(0, 5)) == 5:
            continue
        strides[axis] = length * data.draw(st.sampled_from([1, 1, 1, 2]))
        length = strides[axis] * shape[axis] + data.draw(st.sampled_from([0, 0, 0, 1]))
    start = data.draw(st.sampled_from([0, 0, 1, 4]))
    whole = integers(start + length + 4, device=device)
    return whole.as_strided(shape, strides, start), whole


def after_writing(values, view, whole):
    """What `whole` should hold once `view` is set to `values`."""
    expected = whole.clone()
    torch.as_strided(expected, view.shape, view.stride(), view.storage_offset()).copy_(values)
    return expected
