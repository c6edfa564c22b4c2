"""Changes an input in the ways that expose a kernel which is right only on friendly values."""

from collections.abc import Callable, Sequence

import torch

SEED = 2026
BEYOND_FLOAT16 = "times 1024"
# Among so few normal values, none may be large enough for its exponential to overflow at 32 times.
FOR_FEW_VALUES, FEW_VALUES = "times 64", 2048
SPIKE = 64  # times the input's typical size
SPIKES_A_ROW = 0.25
TILT = 2.0**-4  # large enough for bfloat16 to hold
Change = Callable[[torch.Tensor, torch.Generator], torch.Tensor]


def is_exact(values: torch.Tensor) -> bool:
    """Whole numbers are masks, counts or positions, which no rounding has touched."""
    return not (values.is_complex() or values.frac().nan_to_num_(0).any())


def applies(how: str, dtypes: Sequence[torch.dtype], largest_input: int) -> bool:
    """Whether a right kernel must cope with that change, and no other change shows as much."""
    if how == FOR_FEW_VALUES:
        return largest_input < FEW_VALUES
    # Only bfloat16 is coarse enough to hide a step in float16, until its square overflows there.
    return how != BEYOND_FLOAT16 or {*dtypes} == {torch.bfloat16}


def changed(tensor: torch.Tensor, change: Change, generator: torch.Generator) -> torch.Tensor:
    """What was finite stays finite."""
    wide = tensor.detach().to(
        torch.float32 if tensor.element_size() < 4 else tensor.dtype, copy=True
    )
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


def with_ramp(values: torch.Tensor, _: torch.Generator) -> torch.Tensor:
    """Each block of a row then has its own mean and a new maximum."""
    ramp = torch.linspace(-8, 8, values.shape[-1] if values.ndim else 1, device=values.device)
    return values + ramp.reshape(values.shape[-1:])


def tilted(values: torch.Tensor, _: torch.Generator) -> torch.Tensor:
    """A sum along the last axis changes by TILT times the sum of its first half."""
    if values.ndim and not is_exact(values):
        values[..., : values.shape[-1] // 2] *= 1 + TILT
    return values


def mixed(values: torch.Tensor, _: torch.Generator) -> torch.Tensor:
    """No sum, order or ratio is as it was, and a positive value stays so."""
    return values * 0.75 + values.roll(1) * values.roll(2).abs().nan_to_num(0, 0).clamp(max=1)


def jitter(size: float) -> Change:
    def change(values: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
        if is_exact(values):  # or (1 - mask) * -1e9 would be noise where it is zero
            return values
        noise = torch.randn(values.shape, generator=generator, device=generator.device)
        return values + values.nan_to_num(0, 0, 0) * noise.to(values.device) * size

    return change


CHANGES: dict[str, Change] = {
    "times 2^-9": lambda values, _: values * 2.0**-9,
    "times 32": lambda values, _: values * 32,
    FOR_FEW_VALUES: lambda values, _: values * 64,
    BEYOND_FLOAT16: lambda values, _: values * 1024,
    "plus 8": lambda values, _: values + 8,
    "minus 8": lambda values, _: values - 8,  # a masked lane that is loaded as zero then shows
    "plus a ramp": with_ramp,
    "with spikes": with_spikes,
}
