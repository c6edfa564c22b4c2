"""`make corpus`: how many wrong kernels each rule accepts, and how many right ones it rejects.

Arguments name the sizes to run, `small` or `large`. It uses the GPU if there is one.
"""

import sys

from machmeter.gpu.device import choose_device
from studies.corpus import first, second
from studies.corpus.rules import RULES, SIZES, accepts, case_of
from studies.markdown import markdown


def main(sizes: list[str]) -> None:
    device, rows = choose_device(None), {rule: [rule] for rule in RULES}
    headings = []
    for size in sizes:
        for half, kernels in (("first", first.KERNELS), ("second", second.KERNELS)):
            right = sum(kernel.is_right for kernel in kernels)
            headings += [
                f"{size}, {half}: of {len(kernels) - right} wrong, accepted",
                f"of {right} right, rejected",
            ]
            for rule, row in rows.items():
                missed = [
                    kernel
                    for kernel in kernels
                    if accepts(rule, kernel, case_of(kernel, size), device) != kernel.is_right
                ]
                row += [
                    str(sum(each.is_right == kind for each in missed)) for kind in (False, True)
                ]
                for kernel in missed if rule == "machmeter" else ():
                    print(f"missed, {size}: {kernel.operation.name}, {kernel.name}", flush=True)
    print(markdown(list(rows.values()), [f"on the {device}", *headings]))


if __name__ == "__main__":
    main(sys.argv[1:] or list(SIZES))
