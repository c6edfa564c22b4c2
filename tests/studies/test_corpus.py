"""No wrong kernel of the corpus is accepted, and no right one rejected."""

import pytest
from studies.corpus.__main__ import KERNELS
from studies.corpus.rules import accepts, case_of


@pytest.mark.slow
@pytest.mark.parametrize("kernel", KERNELS, ids=lambda each: f"{each.operation.name}, {each.name}")
def test_the_verdict(kernel, device):
    assert accepts("machmeter", kernel, case_of(kernel, "small"), device) == kernel.is_right
