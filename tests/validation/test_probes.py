"""Each family of probes finds its kind of fault, and lets a right kernel or a refusal pass."""

import subprocess
import sys

import pytest
import torch
from torch import nn, randn

import machmeter
from machmeter.core import Arguments
from machmeter.core.errors import BadInput
from machmeter.direct import large
from machmeter.validation import resizing
from machmeter.validation.inputs import Inputs
from machmeter.validation.probes import offsets
from support import measured, tells_apart

pytestmark = pytest.mark.usefixtures("seeded")
F = nn.functional


def double(x):
    return 2 * x


def as_if_dense(x):
    return x.as_strided(x.shape, torch.empty(x.shape, device="meta").stride())


def by_rows_of(width):
    return lambda x: F.pad(x, (0, -x.shape[1] % width)).mean(1)


def smoothed_loss(logits, labels, skips=True):
    kept, log_p = labels != -100, logits.log_softmax(-1)
    picked = F.nll_loss(log_p, labels, reduction="none")
    return 0.9 * picked - 0.1 * log_p.mean(-1) * (kept if skips else 1)


def masked_softmax(x, keep):
    return x.masked_fill(~keep, -torch.inf).softmax(-1)


def online_softmax(x):
    """It has no guard for a running maximum of -inf."""
    first = x[:, :16].amax(1, keepdim=True)
    return (x - first).softmax(1)


def accumulating(x):
    return torch.empty_like(x).mul_(0).add_(x, alpha=2)


def kept_by_shape(make):
    kept = {}
    return lambda x: make(x, kept)


def from_a_sample(x, kept):
    return kept.setdefault((x.shape, *x.flatten()[:4].tolist()), 2 * x).clone()


def into_one_buffer(x, kept):
    return torch.mul(x, 2, out=kept.setdefault(x.shape, torch.empty(x.shape, device=x.device)))


def matrix(device):
    return (randn(16, 64, device=device),)


# The probe, the inputs, the reference, a wrong kernel, and the declaration that excuses it.
FAULTS = {
    "on x in padded rows": (matrix, double, lambda x: 2 * as_if_dense(x), {"skip": ["layouts"]}),
    "on x transposed": (
        matrix,
        double,
        lambda x: 2 * x.as_strided(x.shape, (x.stride(0), 1)),
        {"skip": ["layouts"]},
    ),
    "with axis 1 of x ragged": (matrix, lambda x: x.mean(1), by_rows_of(32), {"skip": ["sizes"]}),
    "with axis 0 of x cut to 1": (
        matrix,
        double,
        lambda x: 2 * x.squeeze(),
        {"skip": ["sizes"]},
    ),
    "with a first axis of 1 made larger": (
        lambda device: (randn(1, 64, device=device),),
        double,
        lambda x: 2 * x[:1].expand_as(x),
        {"skip": ["sizes"]},
    ),
    "with a first axis of 1 made as large as the batch": (
        lambda device: (randn(4, 16, 64, device=device), randn(1, 16, 64, device=device)),
        lambda x, table: x * table,
        lambda x, table: x * table[:1],
        {"skip": ["sizes"]},
    ),
    "on x with rows of zeros": (
        matrix,
        lambda x: F.normalize(x, dim=1),
        lambda x: x / x.norm(dim=1, keepdim=True),
        {"fixed": ["x"]},
    ),
    "on keep with rows all False": (
        lambda device: (*matrix(device), torch.ones(16, 64, device=device).tril().bool()),
        lambda x, keep: masked_softmax(x, keep).nan_to_num(0),
        masked_softmax,
        {"fixed": ["keep"]},
    ),
    "on keep with rows that start with False": (
        lambda device: (*matrix(device), torch.rand(16, 64, device=device) > 0.3),
        masked_softmax,
        lambda x, keep: online_softmax(x.masked_fill(~keep, -torch.inf)),
        {"fixed": ["keep"]},
    ),
    "on x with rows that start with -inf": (
        lambda device: (randn(16, 64, device=device).tril(40).abs().log(),),
        lambda x: x.softmax(1),
        online_softmax,
        {"fixed": ["x"]},
    ),
    "on labels with labels of -100": (
        lambda device: (*matrix(device), torch.randint(64, (16,), device=device)),
        smoothed_loss,
        lambda logits, labels: smoothed_loss(logits, labels, skips=False),
        {"fixed": ["labels"]},
    ),
    "after two elements change places": (matrix, double, kept_by_shape(from_a_sample), None),
    "after a second call": (matrix, double, kept_by_shape(into_one_buffer), {"skip": ["state"]}),
}


@pytest.mark.parametrize("probe", FAULTS)
def test_a_fault_is_found_and_can_be_declared(probe, device):
    inputs, reference, wrong, declaration = FAULTS[probe]
    arguments = inputs(device)
    assert not machmeter.check(reference, *arguments, reference=reference).refused
    with pytest.raises(AssertionError, match=probe) as raised:
        machmeter.check(wrong, *arguments, reference=reference, only=probe)
    if declaration:
        ((option, (value,)),) = declaration.items()
        assert f'{option}=["{value}"]' in str(raised.value)
        machmeter.check(wrong, *arguments, reference=reference, **declaration)


def test_rows_of_minus_infinity(device):
    def softmax(x):
        return x.softmax(1)

    x = randn(16, 64, device=device).tril(1).abs().log()

    def guarded(x):
        return softmax(x).nan_to_num(0)

    tells_apart(guarded, softmax, x, reference=guarded, match="rows of -inf")


def test_memory_from_torch_empty_holds_nan(device):
    x = randn(16, 64, device=device)
    with pytest.raises(AssertionError, match="is nan"):
        machmeter.check(
            accumulating, x, reference=double, only="with NaN in the memory that it allocates"
        )
    report = machmeter.check(double, x, reference=double, skip=["layouts", "sizes"])
    assert report.passed[1].probe == "with NaN in the memory that it allocates"


@pytest.mark.gpu
def test_a_launch_on_the_default_stream():
    def on_the_default_stream(x):
        with torch.cuda.stream(torch.cuda.default_stream()):
            return 2 * x

    tells_apart(
        double, on_the_default_stream, *matrix("cuda"), reference=double, match="side stream"
    )


def test_a_refusal_is_reported_and_is_no_failure(device):
    def dense_only(x):
        assert x.is_contiguous(), "x must be contiguous"
        return 2 * as_if_dense(x)

    report = machmeter.check(dense_only, *matrix(device), reference=double)
    assert {each.family for each in report.refused} == {"layouts"}
    assert "Refused: on x in padded rows; on x transposed;" in str(report)
    assert "(AssertionError: x must be contiguous)" in str(report)
    assert "nans; configurations; offsets; sanitizer (give thorough=True)" in str(report)


def test_the_printed_code_repeats_the_failure_on_smaller_inputs():
    x, options = randn(16, 64), {"reference": lambda x: x.mean(1)}
    with pytest.raises(AssertionError) as raised:
        machmeter.check(by_rows_of(2), x, **options)
    lines = str(raised.value).partition("To repeat it:\n")[2].splitlines()
    code = "\n".join(map(str.strip, lines)).replace("(...,", "(wrong, x, **options,")
    names = {"x": x, "wrong": by_rows_of(2), "options": options, "machmeter": machmeter}
    with pytest.raises(AssertionError, match="ragged"):
        exec(code, names)
    assert names["x"].numel() <= 4


def test_an_index_out_of_range_is_left_out(device):
    table, indices = randn(50, 40, device=device), torch.randint(50, (30,), device=device)
    for reference in (lambda t, i: t[i], lambda t, i: F.embedding(i, t)):
        report = machmeter.check(
            lambda t, i: t[i.clamp(min=0)], table, indices, reference=reference
        )
        assert "on i with labels of -1" in [each.probe for each in report.left_out]


def test_values_that_the_reference_asserts_against_are_left_out(device):
    p, target = torch.rand(2, 16, 64, device=device)

    def loss(p, target):
        return F.binary_cross_entropy(p, target)

    report = machmeter.check(loss, p, target, reference=loss)
    assert "on p plus 8" in [each.probe for each in report.left_out]


def test_a_reference_that_needs_a_positive_definite_matrix(device):
    root = randn(8, 8, device=device)
    matrix = root @ root.T + torch.eye(8, device=device)
    report = machmeter.check(torch.linalg.cholesky, matrix, reference=torch.linalg.cholesky)
    assert report.left_out[0].family == "values"


def test_a_layout_that_the_reference_depends_on_is_left_out():
    report = machmeter.check(as_if_dense, randn(8, 32), reference=as_if_dense)
    assert "(the reference itself fails it)" in str(report)


def test_values_that_blow_the_output_up_are_left_out():
    def decayed(v, log_gate):
        out = [v[0]]
        for value, gate in zip(v[1:], log_gate[1:], strict=True):
            out.append(out[-1] * gate.exp() + value)
        return torch.stack(out)

    def saturating(v, log_gate):
        return decayed(v, log_gate).clamp(-1e12, 1e12)

    report = machmeter.check(saturating, randn(8, 32), -torch.rand(8, 32), reference=decayed)
    assert "(the reference's output blows up)" in str(report)


def test_an_extent_that_the_reference_only_broadcasts_is_not_cut_to_1():
    def gated(x, heads):
        return x * heads.flatten(1)

    report = machmeter.check(
        lambda x, heads: gated(x, heads)[:, : x.shape[1]],
        randn(8, 64),
        randn(8, 4, 16),
        reference=gated,
    )
    assert "with axis 1 of x cut to 1" in [each.probe for each in report.left_out]


def test_a_step_in_the_inputs_dtype_passes_where_changed_inputs_magnify_it():
    def loss(x, weight, narrow=False):
        logits = x.float() @ weight.float().T
        capped = (20 * (logits / 20).tanh()).to(x.dtype if narrow else logits.dtype)
        return (capped.float().logsumexp(1) - 20 * (logits[:, 0] / 20).tanh()).mean()

    x, weight = randn(64, 128).bfloat16(), randn(256, 128).bfloat16() / 11
    machmeter.check(lambda x, weight: loss(x, weight, True), x, weight, reference=loss)


def test_one_constant_output_among_others_is_no_reason_to_refuse():
    def centred(x):
        return (y := x - x.mean(0)), y.mean(0)

    assert not machmeter.check(centred, randn(16, 64), reference=centred).notes


@pytest.mark.gpu
def test_a_kernel_that_ends_the_cuda_context_fails_with_the_probe_named():
    program = """if True:
        import torch, machmeter
        def kernel(x):
            return -x if x.is_contiguous() else x[torch.tensor([99], device="cuda")]
        machmeter.check(kernel, torch.randn(8, 32, device="cuda"), reference=lambda x: -x)
    """
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "AssertionError: 8x32-float32, on x in padded rows: the CUDA context has" in ran.stderr


def test_a_constant_reference_is_called_out():
    def constant(x):
        return F.layer_norm(x, x.shape[1:]).mean(1)

    with pytest.warns(UserWarning, match="constant"):
        report = machmeter.check(constant, randn(16, 64), reference=constant)
    assert "constant" in str(report)


def test_nans_are_probed_only_on_request():
    def relu(x):
        return torch.where(x > 0, x, 0)

    x = randn(16, 64)
    machmeter.check(relu, x, reference=lambda x: x.relu())
    tells_apart(
        torch.relu, relu, x, reference=lambda x: x.relu(), **thorough("nans"), match="a NaN"
    )


def test_a_nan_need_not_reach_an_output_that_does_not_depend_on_it():
    def by_a_mask(x):
        return x @ x.new_ones(64, 64).triu()

    machmeter.check(lambda x: x.cumsum(1), randn(16, 64), reference=by_a_mask, **thorough("nans"))


@pytest.mark.parametrize("fixed", [[], ["slots"]])
def test_other_sizes_keep_indices_distinct_and_fixed_ones_as_they_are(fixed, device):
    given, seen = [49, 5, 9, 20, 38, 41, 45, 1], []

    def kernel(table, slots, rows):
        seen.append((len(table), slots.tolist()))
        return table.index_put((slots,), table[slots] + rows)

    table, rows = randn(50, 16, device=device), randn(8, 16, device=device)
    report = machmeter.check(
        kernel,
        *(table, torch.tensor(given, device=device), rows),
        reference=lambda table, slots, rows: table.index_add(0, slots, rows),
        fixed=fixed,
        skip=["values", "state", "layouts"],
    )
    if fixed:
        assert all(slots == given for _, slots in seen)
    else:
        assert any(count < 50 and count - 1 in slots for count, slots in seen)
    assert ("slots is fixed, and seems" if fixed else "would not stay distinct") in str(report)


def test_the_printed_code_makes_the_same_distinct_indices():
    given = {"table": randn(50, 16), "slots": torch.tensor([49, -1, 45, 3, -1], dtype=torch.int32)}
    inputs, cuts = Inputs(Arguments(dict(given), ())), {50: 10}
    exec("\n".join(resizing.code_for(inputs, cuts)), given)
    assert given["slots"].tolist() == [9, -1, 8, 7, -1]
    assert torch.equal(given["slots"], resizing.cut(inputs, cuts).values["slots"])


def test_nans_are_probed_in_a_float8_output(device):
    def cast(x):
        return x.to(torch.float8_e4m3fn)

    def without_nans(x):
        return cast(x.nan_to_num(0))

    x = randn(8, 32, device=device)
    tells_apart(cast, without_nans, x, reference=cast, **thorough("nans"), match="a NaN")


def thorough(family):
    return {"thorough": True, "skip": {"nans", "configurations", "offsets", "sanitizer"} - {family}}


def test_an_offset_that_wraps(device, monkeypatch):
    reach = 2**31 if device == "cuda" else 2**14
    monkeypatch.setattr(offsets, "REACH", reach)

    def wrapping(x):
        out = -x
        out.view(-1)[reach:] = 0
        return out

    x = randn(16, 64, device=device).half()
    options = thorough("offsets")
    options["skip"] |= {"layouts"}
    tells_apart(torch.neg, wrapping, x, reference=torch.neg, **options, match=r"2\^31.*in repeat")


def test_a_large_batch_is_judged_in_slices(device, monkeypatch):
    monkeypatch.setattr(large, "LARGE_BYTES", 2**14)
    monkeypatch.setattr(large, "PART_BYTES", 2**12)
    seen = set()

    def reference(x, weight):
        seen.add(len(x))
        return x * weight

    def wrong_at_the_end(x, weight):
        return (x * weight).index_fill(0, torch.arange(99, max(len(x), 99), device=device), 0)

    x, weight = randn(100, 64, device=device), randn(64, device=device)
    report = machmeter.check(torch.mul, x, weight, reference=reference)
    assert "the other probes ran on the first 16 of 100 entries" in report.notes
    assert max(seen) == 17
    with pytest.raises(AssertionError, match=r"on the whole batch: .* from 84, output\[15, "):
        machmeter.check(wrong_at_the_end, x, weight, reference=reference)


def test_a_large_batch_whose_entries_interact_is_judged_whole(monkeypatch):
    monkeypatch.setattr(large, "LARGE_BYTES", 2**14)
    monkeypatch.setattr(large, "PART_BYTES", 2**12)

    def centred(x):
        return x - x.mean(0)

    x = randn(100, 64)
    tells_apart(centred, lambda x: x - x[:99].mean(0), x, reference=centred, match="whole batch")


def test_unknown_names_are_refused():
    for option, message in (("skip", "family of probes 'layout'"), ("scratch", "input of double")):
        with pytest.raises(BadInput, match=message):
            machmeter.check(double, randn(8), reference=double, **{option: ["layout"]})
    with pytest.raises(ValueError, match="the name of no probe"):
        machmeter.check(double, randn(8), reference=double, only="on x sideways")


@pytest.mark.usefixtures("own_operations")
def test_a_declared_operation_gets_cases_of_other_sizes(device):
    def inputs(rows, width):
        return randn(rows, width)

    def timed(kernel, is_tracked=False, **options):
        operation = machmeter.operation(inputs=inputs, name="mean", **options)(lambda x: x.mean(1))
        subject = machmeter.Implementation(
            name="ours", operation="mean", prepare=lambda case, x: lambda: kernel(case, x)
        )
        return measured(
            operation.cases(rows=8, width=64)[0], subject, device, is_tracked=is_tracked
        )

    def padded(case, x):
        return by_rows_of(32)(x)

    assert timed(lambda case, x: x.sum(1) / case.extents["width"]).median > 0
    with pytest.raises(machmeter.WrongResult, match="with width ragged"):
        timed(padded)
    assert "skips sizes" in timed(padded, skip=["sizes"]).flags
    assert timed(padded, is_tracked=True).median > 0
    assert "refuses layouts" in timed(lambda case, x: x.view(-1).view(x.shape).mean(1)).flags


def test_an_answer_cached_on_every_value_gets_no_time():
    def slow(x):
        return x @ x @ x

    answers = {}

    def cached(x):
        if (key := (x.shape, float((x[::8] * x[1::8]).sum()), x.argmax().item())) not in answers:
            answers[key] = [slow(x) for _ in range(8)][0]  # noqa: RUF015
        return answers[key].clone()

    (row,) = machmeter.compare({"cached": cached}, randn(128, 128), reference=slow, skip=["values"])
    assert (row.status, row.seconds) == ("error", None)
    assert "faster on values that it has seen" in row.message


def test_the_reference_does_not_run_again_for_the_same_values():
    x, runs = randn(6, 8), []

    def reference(given):
        runs.append(given.dtype if torch.equal(given.float(), x) else None)
        return double(given)

    machmeter.check(double, x, reference=reference, skip=["values"])
    assert runs.count(torch.float32) == 2  # one is watched, and one serves every layout and state
