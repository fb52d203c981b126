"""ONNX's standard backend interface. It needs the onnx package."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from . import InferenceSession, InvalidArgument, NoDevice, Unsupported, devices


class IngotRep(base.BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self.session = session
        self._outputs = base.namedtupledict("Outputs", [output.name for output in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a mapping from names, a list in the model's order, or a single array."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            ports = self.session.get_inputs() + self.session.get_overridable_initializers()
            if len(values) > len(ports):
                raise InvalidArgument(f"{len(values)} inputs were given, and the model has {len(ports)}")
            inputs = {port.name: value for port, value in zip(ports, values, strict=False)}
        return self._outputs(*self.session.run(None, inputs))


class IngotBackend(base.Backend):
    """`device` is in ONNX's terms, which know only CPU and CUDA. Ingot serves "CPU", its default, and "GPU:N"."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        kind, _, index = device.partition(":")
        try:
            return kind in ("CPU", "GPU") and int(index or 0) < len(devices())
        except NoDevice:
            return False

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device, **kwargs)
        except Unsupported:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> IngotRep:
        kind, _, index = device.partition(":")
        if kind not in ("CPU", "GPU"):
            raise Unsupported(f"the device is 'CPU', 'GPU' or 'GPU:N', not {device!r}")
        options = {key: kwargs[key] for key in ("precision", "plain", "data_dir") if key in kwargs}
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        return IngotRep(InferenceSession(source, device=index or None, **options))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=True))
        feed = {name: np.asarray(value) for name, value in inputs.items()}
        ports = [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in feed.items()
        ]
        results = [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opsets = {node.domain: 1, "": kwargs.get("opset_version", onnx.defs.onnx_opset_version())}
        model = onnx.helper.make_model(
            onnx.helper.make_graph([node], node.op_type, ports, results),
            opset_imports=[onnx.helper.make_opsetid(*opset) for opset in opsets.items()],
        )
        return cls.prepare(model, device, **kwargs).run(feed)


is_compatible = IngotBackend.is_compatible
prepare = IngotBackend.prepare
run = run_model = IngotBackend.run_model
run_node = IngotBackend.run_node
supports_device = IngotBackend.supports_device
