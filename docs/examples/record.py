"""A model's matmuls, with no GPU and no weights. Then: `machmeter bench --cases model.jsonl`."""

import torch

import machmeter

with torch.device("meta"):
    layer = torch.nn.TransformerEncoderLayer(4096, 32, 14336, dtype=torch.bfloat16)
    x = torch.empty(2048, 1, 4096, dtype=torch.bfloat16)

with machmeter.record_cases("model.jsonl"):
    layer(x).square().sum().backward()

for case in machmeter.read_cases("model.jsonl"):
    print(case.count, case.label)
