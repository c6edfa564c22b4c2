#!/bin/sh -e
# Validate and time without keeping a history. Run it in this folder.
machmeter bench matmul --cases shapes.csv --load implementation.py --impl torch,mine
machmeter bench contraction "adb,cd->cba" a=32 b=32 c=24 d=32 --impl torch --format json
machmeter bench matmul m=16..64 k=64 n=64 bias=true --impl torch
