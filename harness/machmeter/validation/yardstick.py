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
# Whatever its neighbours are, they allow an element at most so many of its own roundings: alone,
# and as one of a row.
OWN_ALONE, OWN_IN_A_ROW = 8, 2
# A row of a gradient that is this many times the usual one lends its allowance to no other.
OUTLYING_ROW = 32
# An output's smallest elements, this share of them, may be small because a function flattens out.
SMALL_SHARE = 1 / 16
# So many empty octaves, above so many elements, part an output's values from a mask's constant.
GAP_OCTAVES, FEWEST_BELOW_A_GAP = 4, 4
LEAST_CONSTANT = 1000


class Sizes(NamedTuple):
    """Those of an output's values."""

    typical: float = 0
    small: float = 0


class Miss(NamedTuple):
    share: float
    """The error as a share of what is allowed."""
    description: str


def sum_roundoff(dtype: torch.dtype) -> float:
    return ROUNDINGS_OF_A_SUM * torch.finfo(dtype).eps / 2


class Yardstick:
    """`of_sums` and `least` are relative errors that are allowed even if the plain run has none.

    `usual` is the output's `sizes` on the inputs as they were made.
    """

    def __init__(
        self,
        truth: torch.Tensor,
        plain: torch.Tensor,
        of_sums: float,
        least: float,
        usual: Sizes,
    ) -> None:
        self._shape, stored = _real(truth).shape, torch.finfo(plain.dtype)
        self._truth, self._plain = _rows(truth), _rows(plain)
        # An overflow, or a mask of finfo(x.dtype).min, is right as the dtype has it.
        self._truth = torch.where(self._truth.abs() / 2 > stored.max, self._plain, self._truth)
        self._most = stored.max
        self._judged = self._truth.isfinite() & self._plain.isfinite()
        self._roundoff = max(stored.eps / 2, of_sums, least)

        size = self._truth.abs().nan_to_num_(0, 0)
        self._masked = _masked(self._plain)
        """These are judged alone, and to their neighbours they are zeros."""
        self._size = _rms(size.masked_fill_(self._masked, 0))
        # Where a few elements make up a row, their errors do not average out.
        few = (size / self._size).pow_(4).mean(1, keepdim=True).div_(size.shape[1]).nan_to_num_(1)
        self._underflow = stored.tiny * (stored.eps if stored.tiny > 1e-30 else 1)
        self._floor = self._roundoff * self._size * (1 + few.sqrt()) / 2 + self._underflow
        # A row may be near zero because large terms cancel, which they do exactly in some orders.
        self.sizes = Sizes(float(_rms(self._size.T)), _small_size(size))
        self._floor += of_sums * max(self.sizes.typical, usual.typical)
        self._own = size.clamp_(min=max(self.sizes.small, usual.small)).mul_(self._roundoff)
        """Each element's own rounding: that of its value, or of the terms that it comes from."""
        self._largest = self._typical = self._floor.new_zeros(self._floor.shape)
        self._note(self._plain - self._truth)

    def widen(self, truth: torch.Tensor, plain: torch.Tensor, sensitivity: float) -> None:
        """Takes in a run on nearby inputs, as one run of the reference may be close by luck.

        How far the truth has moved, times `sensitivity`, is what rounded sums could do to it.
        """
        if _real(truth).shape == self._shape == _real(plain).shape:
            self._note(_rows(plain) - _rows(truth))
            self.note_change(truth, sensitivity)

    def note_change(self, truth: torch.Tensor, share: float) -> None:
        """Allows that share of the way to the truth for other inputs."""
        if _real(truth).shape == self._shape:
            self._note((_rows(truth) - self._truth) * share)

    def note_terms(self, moved: torch.Tensor, by: float) -> None:
        """Takes in the truth for terms that are off by that share, which shows their sizes."""
        if _real(moved).shape == self._shape:
            sizes = (_rows(moved) - self._truth).abs_().nan_to_num_(0, 0).div_(by)
            torch.maximum(self._own, sizes.mul_(self._roundoff), out=self._own)

    @property
    def relative_error(self) -> float:
        """The plain run's error in a typical row, as a share of that row's values."""
        shares = (self._typical / self._size).nan_to_num(0)
        return float((shares + self._lost.any(1, True)).median())

    @property
    def _lost(self) -> torch.Tensor:
        """Where the plain run alone has no finite value."""
        return self._truth.isfinite() & ~self._judged

    def worst_miss(
        self, output: torch.Tensor, times: int, *, as_made: bool, rows_cancel: bool
    ) -> Miss:
        """With `rows_cancel`, a small row may have the error of the large terms that it came from.

        FlashAttention's gradients do, in rows where one key takes nearly all the weight. Every
        allowance is multiplied by `times`.
        """
        out = _rows(output)
        errors = (out - self._truth).abs_().nan_to_num_(torch.inf, torch.inf)
        if as_made:
            alike = (out == self._truth) | (out.isnan() & (self._truth + self._plain).isnan())
            as_plain = (out == self._plain) | (self._plain.isnan() & ~out.isfinite())
            errors.masked_fill_(alike | (self._lost & as_plain), 0)
        else:
            errors.masked_fill_(~self._judged, 0)
        if out.isinf().any():  # the plain run may round to the largest value before it gets there
            errors.masked_fill_(out.isinf() & (out.sign() * self._truth > self._most), 0)
        if self._masked.any():
            is_near = errors <= self._truth.abs().mul_(ELEMENT_FACTOR * OWN_ALONE * self._roundoff)
            errors.masked_fill_(self._masked & (is_near | (out == self._plain)), 0)
        typical = torch.maximum(self._typical, self._floor)
        shared = typical.max() if rows_cancel else typical.new_zeros(())
        own = self._own + self._underflow
        if rows_cancel:  # changed inputs can leave any number of rows with next to no weight
            own.clamp_(min=_largest_usual_row(self._own) if as_made else torch.inf)
        largest = self._largest.max() if rows_cancel else self._largest
        allowed = (own * OWN_ALONE).clamp_(max=largest + self._floor.clamp(min=shared))
        allowed.add_(self._truth.abs().nan_to_num_(0, 0), alpha=self._roundoff)
        by_element = errors / allowed.mul_(ELEMENT_FACTOR * times)
        by_row = _rms(errors / own.mul_(OWN_IN_A_ROW).clamp_(max=typical.clamp(min=shared)))
        if rows_cancel:
            overall = (_rms(_rms(errors).T) / _rms(typical.T)).fmax(_rms(by_row.T))
        else:
            overall = _rms(by_row.T)
        shares = {
            "": float(by_element.max()),
            "its row": float(by_row.max()) / ROW_FACTOR / times,
            "the whole output": float(overall) / OVERALL_FACTOR / times,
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
        errors = errors.abs_().nan_to_num_(0, 0).masked_fill_(self._masked, 0)
        self._largest = torch.maximum(self._largest, errors.amax(1, keepdim=True))
        self._typical = torch.maximum(self._typical, _rms(errors))
        torch.maximum(self._own, errors, out=self._own)


def _masked(plain: torch.Tensor) -> torch.Tensor:
    """Where a mask has put its constant: one large value, repeated, and far above all others."""
    sizes = plain.abs().nan_to_num_(0, 0)
    at_top = sizes == (top := float(sizes.max()))
    is_large = top >= LEAST_CONSTANT and at_top.sum() > 1
    if is_large and sizes.masked_fill_(at_top, 0).max() < top / 2**GAP_OCTAVES:
        return at_top
    return at_top.new_zeros(())


def _small_size(sizes: torch.Tensor) -> float:
    """SMALL_SHARE of the values that are not zero, and not above a gap, lie below about this."""
    exponents = sizes.view(torch.int64).flatten() >> 52  # zero for zero
    counts = exponents.bincount(minlength=2)[1:].cpu()
    if not len(octaves := counts.nonzero().flatten()):
        return 0.0
    below = counts[octaves].cumsum(0)
    gaps = (octaves.diff() > GAP_OCTAVES) & (below[:-1] >= FEWEST_BELOW_A_GAP)
    total = below[:-1][gaps][0] if gaps.any() else below[-1]
    return 2.0 ** (int(octaves[below >= SMALL_SHARE * total][0]) - 1022)


def _largest_usual_row(sizes: torch.Tensor) -> float:
    """A row counts by its median, which a few large elements do not move."""
    # On a GPU, `median` along an axis raises if the caller has asked for deterministic algorithms.
    rows = sizes.sort(1).values[:, (sizes.shape[1] - 1) // 2]
    return float(rows[rows <= OUTLYING_ROW * rows.median()].max())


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
