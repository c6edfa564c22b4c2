"""Changes an input in the ways that expose a kernel which is right only on friendly values."""

from collections.abc import Callable

import torch

SPIKE = 64  # times the input's typical size
SPIKES_A_ROW = 0.25
Change = Callable[[torch.Tensor, torch.Generator], torch.Tensor]


def is_real_or_complex(value: object) -> bool:
    return torch.is_tensor(value) and (value.is_floating_point() or value.is_complex())


def changed(tensor: torch.Tensor, change: Change, generator: torch.Generator) -> torch.Tensor:
    """What was finite stays finite."""
    wide = tensor.to(torch.float32 if tensor.element_size() < 4 else tensor.dtype, copy=True)
    finite, new = wide.isfinite(), change(wide.contiguous(), generator)
    if not tensor.is_complex():
        largest = torch.finfo(tensor.dtype).max
        new = torch.where(finite, new.clamp(-largest, largest), new)
    return new.to(tensor.dtype)


def with_spikes(values: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Some lie on the edges, where a kernel's masks and tails are."""
    height = SPIKE * values.abs().nan_to_num(0, 0).mean()
    rows = values.view(-1, values.shape[-1] if values.ndim else 1)
    (count, width), device = rows.shape, values.device
    chances = torch.rand(rows.shape, generator=generator, device=generator.device).to(device)
    rows += height * ((chances < SPIKES_A_ROW / width / 2).int())
    rows -= height * ((chances > 1 - SPIKES_A_ROW / width / 2).int())
    rows[::4, -1] += height
    rows[1::4, 0] += height
    if count > 1:
        matrices = rows.view(-1, values.shape[-2], width)
        matrices[:, -1, width // 2] += height
        matrices[:, 0, width // 3] += height
    return values


def jitter(size: float) -> Change:
    def change(values: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
        noise = torch.randn(values.shape, generator=generator, device=generator.device)
        return values + values.nan_to_num(0, 0, 0) * noise.to(values.device) * size

    return change


CHANGES: dict[str, Change] = {
    "times 2^-9": lambda values, _: values * 2.0**-9,
    "times 32": lambda values, _: values * 32,
    "plus 8": lambda values, _: values + 8,
    "with spikes": with_spikes,
}
