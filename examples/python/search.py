"""Ranks sentences by meaning, with all-MiniLM-L6-v2 as it is published.

python examples/python/search.py "What should I feed my cat?"
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import ingot

SENTENCES = [
    "The train to Lyon leaves at half past nine.",
    "Kittens need four small meals a day.",
    "A GPU runs thousands of threads at once.",
    "Knead the dough, then let it rise for an hour.",
]

tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
tokenizer.enable_padding()
session = ingot.InferenceSession(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))

texts = tokenizer.encode_batch([sys.argv[1], *SENTENCES])
ids, mask = np.array([text.ids for text in texts]), np.array([text.attention_mask for text in texts])
[states] = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})

vectors = (states * mask[..., None]).sum(axis=1)
vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
for similarity, sentence in sorted(zip(vectors[1:] @ vectors[0], SENTENCES, strict=True), reverse=True):
    print(f"{similarity:5.2f}  {sentence}")
