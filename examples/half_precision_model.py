"""DistilBERT in float16 on the CPU: `python examples/half_precision_model.py`.

It needs `transformers` and `torch`, and downloads the model (270 MB).
"""

import sys

import torch
from transformers import AutoModel, AutoTokenizer

import dynops

MODEL = "distilbert/distilbert-base-uncased"
TEXTS = ["A row gets the same bits in any batch.", "Half precision, at full speed."] * 4

try:
    tokens = AutoTokenizer.from_pretrained(MODEL)(TEXTS, padding=True, return_tensors="pt")
    model = AutoModel.from_pretrained(MODEL).eval()
except OSError as error:
    sys.exit(f"{MODEL} cannot be downloaded: {error}")

seen = {}  # by layer: its input and its output


def remember(layer, inputs, output):
    seen[layer] = inputs[0], output


with torch.inference_mode():
    exact = model(**tokens).last_hidden_state
    native = model.half()(**tokens).last_hidden_state
    dynops.nn.swap_linears(model)
    layers = [module for module in model.modules() if isinstance(module, dynops.nn.Linear)]
    hooks = [layer.register_forward_hook(remember) for layer in layers]
    swapped = model(**tokens).last_hidden_state
    same = sum(torch.equal(each.forward(x[5, 3]), y[5, 3]) for each, (x, y) in seen.items())

for name, result in {"PyTorch": native, "dynops": swapped}.items():
    print(f"{name} in float16 differs from float32 by {(result - exact).norm() / exact.norm():.1e}")
print(f"{same} of {len(layers)} layers give a row alone the bits that it gets in the batch")
