"""Names what a photograph shows, with the files that `make demo` leaves.

python examples/python/classify.py build/demo/resnet50.onnx build/demo/labels.txt build/demo/coffee.png
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import ingot as ort

model, labels, photograph = sys.argv[1:]
picture = ImageOps.fit(ImageOps.exif_transpose(Image.open(photograph)).convert("RGB"), (224, 224))
pixels = (np.asarray(picture) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]

session = ort.InferenceSession(model)
[logits] = session.run(None, {"image": pixels.astype(np.float32).transpose(2, 0, 1)[None]})

names = Path(labels).read_text().splitlines()
shares = np.exp(logits[0] - logits.max())
for index in np.argsort(-shares)[:5]:
    print(f"{shares[index] / shares.sum():6.1%}  {names[index]}")
