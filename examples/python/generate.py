"""Continues a text with GPT-2. Its key-value cache never leaves the GPU.

python scripts/gpt2.py build/gpt2.onnx
python examples/python/generate.py build/gpt2.onnx "The best thing about the sea is"
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import ingot

model, prompt = sys.argv[1:]
tokenizer = Tokenizer.from_file(hf_hub_download("distilbert/distilgpt2", "tokenizer.json"))
session = ingot.InferenceSession(model)

names = [port.name for port in session.get_inputs()]
cache = [np.zeros((12, 0, 64), np.float32)] * (len(names) - 1)
text = new = tokenizer.encode(prompt).ids
for _ in range(16):
    logits, *cache = session.run(None, dict(zip(names, [new, *cache], strict=True)), on_device=True)
    new = [int(logits.numpy().argmax())]
    text += new
print(tokenizer.decode(text))
