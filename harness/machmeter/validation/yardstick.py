"""Judges an output by the plain reference's distance from the float64 one.

docs/reference/validation.md gives the rule and the trial of it.
"""

from typing import NamedTuple

import torch

SHORTEST_ROW = 32
# How many times as far from the truth as the yardstick an output may be.
ELEMENT_FACTOR, ROW_FACTOR, OVERALL_FACTOR = 4, 5, 3
# A long sum in another order may be this many roundings from torch's, which adds in a tree.
ROUNDINGS_OF_A_SUM = 32


class Miss(NamedTuple):
    share: float
    """The error as a share of what is allowed."""
    description: str


def sum_roundoff(dtype: torch.dtype) -> float:
    return ROUNDINGS_OF_A_SUM * torch.finfo(dtype).eps / 2


class Yardstick:
    """`of_sums` and `least` are relative errors that are allowed even if the plain run has none.

    `usual_size` is the output's `size` on the inputs as they were made.
    """

    def __init__(
        self,
        truth: torch.Tensor,
        plain: torch.Tensor,
        of_sums: float,
        least: float,
        usual_size: float,
    ) -> None:
        self._shape, stored = _real(truth).shape, torch.finfo(plain.dtype)
        self._truth, self._plain = _rows(truth), _rows(plain)
        self._judged = self._truth.isfinite() & self._plain.isfinite()
        self._roundoff = max(stored.eps / 2, of_sums, least)

        size = self._truth.abs().masked_fill_(~self._judged, 0)
        self._size = _rms(size)
        # Where a few elements make up a row, their errors do not average out.
        few = (size / self._size).pow_(4).mean(1, keepdim=True).div_(size.shape[1]).nan_to_num_(1)
        underflow = stored.tiny * (stored.eps if stored.tiny > 1e-30 else 1)
        self._floor = self._roundoff * self._size * (1 + few.sqrt()) / 2 + underflow
        # A row may be near zero because large terms cancel, which they do exactly in some orders.
        self.size = float(_rms(self._size.T))
        self._floor += of_sums * max(self.size, usual_size)
        self._largest = self._typical = self._floor.new_zeros(self._floor.shape)
        self._note(self._plain - self._truth)

    def widen(self, truth: torch.Tensor, plain: torch.Tensor, sensitivity: float) -> None:
        """Takes in a run on nearby inputs, as one run of the reference may be close by luck.

        How far the truth has moved, times `sensitivity`, is what rounded sums could do to it.
        """
        if _real(truth).shape == self._shape == _real(plain).shape:
            self._note(_rows(plain) - _rows(truth))
            self._note((_rows(truth) - self._truth) * sensitivity)

    @property
    def relative_error(self) -> float:
        """The plain run's error in a typical row, as a share of that row's values."""
        lost = self._truth.isfinite() & ~self._judged
        return float(((self._typical / self._size).nan_to_num(0) + lost.any(1, True)).median())

    def worst_miss(self, output: torch.Tensor, *, with_non_finite: bool, rows_cancel: bool) -> Miss:
        """With `rows_cancel`, a small row may have the error of the large terms that it came from.

        FlashAttention's gradients do, in rows where one key takes nearly all the weight.
        """
        out = _rows(output)
        errors = (out - self._truth).abs_().nan_to_num_(torch.inf, torch.inf)
        errors.masked_fill_(~self._judged, 0)
        if with_non_finite:
            alike = (out == self._truth) | (out.isnan() & (self._truth + self._plain).isnan())
            errors.masked_fill_(~self._truth.isfinite() & ~alike, torch.inf)
        allowed = self._truth.abs().nan_to_num_(0, 0).mul_(self._roundoff)
        of_rows, typical = _rms(errors), torch.maximum(self._typical, self._floor)
        shared = typical.max() * rows_cancel
        allowed.add_(self._largest + self._floor.clamp(min=shared)).mul_(ELEMENT_FACTOR)
        by_element, by_row = errors / allowed, of_rows / typical.clamp(min=shared)
        overall = _rms(of_rows.T) / _rms(typical.T) if rows_cancel else _rms(by_row.T)
        shares = {
            "": float(by_element.max()),
            "its row": float(by_row.max()) / ROW_FACTOR,
            "the whole output": float(overall) / OVERALL_FACTOR,
        }
        if (share := max(shares.values())) <= 1:
            return Miss(share, "")
        scope = next(scope for scope, each in shares.items() if each > 1)
        row = int((by_row if scope else by_element.amax(1)).argmax())
        column = int(by_element[row].argmax())
        position = torch.tensor(row * out.shape[1] + column)
        index = [int(each) for each in torch.unravel_index(position, self._shape or (1,))]
        got, true, plain = (float(each[row, column]) for each in (out, self._truth, self._plain))
        description = (
            f"{index if self._shape else ''} is {got:.8g}, and {true:.8g} in float64: an error of "
            f"{abs(got - true):.3g}, where the plain reference's is {abs(plain - true):.3g}"
        )
        if scope:
            return Miss(
                share, f"{description}; {scope} has {shares[scope]:.2f} times its allowance"
            )
        return Miss(share, f"{description} and {float(allowed[row, column]):.3g} is allowed")

    def _note(self, errors: torch.Tensor) -> None:
        errors = errors.abs_().nan_to_num_(0, 0)
        self._largest = torch.maximum(self._largest, errors.amax(1, keepdim=True))
        self._typical = torch.maximum(self._typical, _rms(errors))


def _real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _rows(tensor: torch.Tensor) -> torch.Tensor:
    """A row is the last axis, joined with those before it until it is long enough to average."""
    real, width = _real(tensor), 1
    for extent in reversed(real.shape):
        width *= extent if width < SHORTEST_ROW else 1
    return real.double().reshape(-1, width)


def _rms(rows: torch.Tensor) -> torch.Tensor:
    norms: torch.Tensor = torch.linalg.vector_norm(rows, dim=1, keepdim=True)
    return norms / float(rows.shape[1] ** 0.5)
