"""Time any callable, on the GPU if there is one. Run it with `python measure.py`."""

import torch

import machmeter

a = torch.randn(256, 256, device="cuda" if torch.cuda.is_available() else "cpu")
m = machmeter.measure(lambda: a @ a)
print(f"{m.median * 1e6:.1f} µs ±{m.spread:.1%}, by the {m.method} method")
