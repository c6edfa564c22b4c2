"""`make corpus`: how many wrong kernels each rule accepts, and how many right ones it rejects.

Arguments name the sizes to run, `small` or `large`. It uses the GPU if there is one.
"""

import sys

from machmeter.gpu.device import choose_device
from studies.corpus import first, fourth, second, third
from studies.corpus.rules import RULES, SIZES, accepts, case_of
from studies.markdown import markdown

KERNELS = [*first.KERNELS, *second.KERNELS, *third.KERNELS, *fourth.KERNELS]


def main(sizes: list[str]) -> None:
    device, right = choose_device(None), sum(kernel.is_right for kernel in KERNELS)
    rows, headings = {rule: [rule] for rule in RULES}, [f"on the {device}"]
    for size in sizes:
        headings += [
            f"{size}: of {len(KERNELS) - right} wrong, accepted",
            f"of {right} right, rejected",
        ]
        for rule, row in rows.items():
            missed = [
                k for k in KERNELS if accepts(rule, k, case_of(k, size), device) != k.is_right
            ]
            row += [str(sum(each.is_right == kind for each in missed)) for kind in (False, True)]
            for kernel in missed if rule == "machmeter" else ():
                print(f"missed, {size}: {kernel.operation.name}, {kernel.name}", flush=True)
    print(markdown(list(rows.values()), headings))


if __name__ == "__main__":
    main(sys.argv[1:] or list(SIZES))
