"""Decide whether two sets of processes differ by 1%. Run it with `python judge.py`."""

import machmeter

base = [46.30e-6, 46.28e-6, 46.33e-6, 46.29e-6, 46.31e-6]  # one time from each process
head = [46.91e-6, 46.88e-6, 46.93e-6, 46.90e-6, 46.87e-6]
verdict = machmeter.judge(base, head, threshold=0.01)
print(f"{verdict.outcome}: {verdict.change:+.1%}")
