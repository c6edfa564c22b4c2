"""The code under test: one module a kernel, so that a broken one fails only its own rows.

Annotate a Triton kernel's integer arguments as `tl.tensor`. With `int`, Triton stops specialising
on unit strides and alignment, and every access is then one element wide.
"""
