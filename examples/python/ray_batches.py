"""Classifies a folder of pictures with Ray Data, with one actor for each device of the cluster.

python examples/python/ray_batches.py build/demo/resnet50.onnx build/demo/labels.txt build/demo
"""

import itertools
import pickle
import sys
from pathlib import Path
from typing import Any

import numpy as np
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import ingot


class Classifier:
    def __init__(self, pickled_session: bytes) -> None:
        # Unpickling loads the model on this actor's default device.
        self.session = pickle.loads(pickled_session)

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        pixels = (batch["image"] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        [logits] = self.session.run(None, {"image": pixels.astype(np.float32).transpose(0, 3, 1, 2)})
        return {"path": batch["path"], "class": logits.argmax(axis=1)}


def usable_devices() -> list[str]:
    """A machine's GPUs, or its software driver if it has none."""
    devices = ingot.devices()
    return [device.uuid for device in devices if device.kind != "software"] or [devices[0].uuid]


model, labels, folder = sys.argv[1:]
ray.init()
nodes = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in ray.nodes() if node["Alive"]]
places = [
    {"scheduling_strategy": node, "runtime_env": {"env_vars": {"INGOT_DEVICE": uuid}}}
    for node in nodes
    for uuid in ray.get(ray.remote(usable_devices).options(scheduling_strategy=node, num_cpus=0).remote())
]
turns = itertools.cycle(places)

results = ray.data.read_images(folder, size=(224, 224), mode="RGB", include_paths=True).map_batches(
    Classifier,
    fn_constructor_args=[pickle.dumps(ingot.InferenceSession(model))],
    batch_size=32,
    compute=ray.data.ActorPoolStrategy(size=len(places)),
    ray_remote_args_fn=lambda: next(turns),
)
names = Path(labels).read_text().splitlines()
for row in results.iter_rows():
    print(f"{Path(row['path']).name}: {names[row['class']]}")
