"""Finds instructions that overwrite A's registers while a wgmma may still be reading them.

Triton 3.6 pipelines a dot whose A is in registers in just that way (its issue 9433). The answer is
then wrong only now and then, and compute-sanitizer does not see it.
"""

import re
from collections.abc import Iterator

A_REGISTERS = 4


def racing_writes(sass: str) -> list[str]:
    in_flight: list[set[int]] = [set()]  # each committed group's registers, and the open group's
    found = []
    for instruction in _with_each_loop_twice(sass):
        if re.match(r"[HQ]GMMA", instruction):
            if a := re.match(r"\S+ R\d+, R(\d+), gdesc", instruction):
                in_flight[-1] |= _registers(a[1], A_REGISTERS)
            if "gsb0" in instruction:
                in_flight.append(set())
        elif wait := re.match(r"WARPGROUP\.DEPBAR\.LE gsb0, (\w+)", instruction):
            in_flight = in_flight[-1 - int(wait[1], 16) :]
        elif any(_written(instruction) & group for group in in_flight):
            found.append(instruction)
    return found


def _with_each_loop_twice(sass: str) -> Iterator[str]:
    lines = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(?:@\S+ )?(.*?) ?;", sass)
    code = {int(address, 16): instruction for address, instruction in lines}
    for address, instruction in code.items():
        yield instruction
        if branch := re.match(r"BRA.* (0x\w+)", instruction):
            body = [code[at] for at in code if int(branch[1], 16) <= at < address]
            yield from body * any("GMMA" in each for each in body)


def _written(instruction: str) -> set[int]:
    if not (write := re.match(r"(\S+) (?:P\w+, )?R(\d+)", instruction)):
        return set()
    if re.search(r"\.128|M(T)?88\.4", write[1]):
        return _registers(write[2], 4)
    return _registers(write[2], 2 if re.search(r"\.64|WIDE|M(T)?88\.2|CS2R", write[1]) else 1)


def _registers(first: str, count: int) -> set[int]:
    return set(range(int(first), int(first) + count))
