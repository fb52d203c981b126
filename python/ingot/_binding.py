"""ONNX Runtime's OrtValue and I/O binding."""

import ctypes
import types
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ._compat import OrtMemoryInfo, refused
from ._errors import InvalidArgument, Unsupported
from ._tensor import Tensor
from ._types import PACKED_BITS, Array, as_array, byte_count, to_array, to_dtype, to_number, type_name


def _dtype(element_type: DTypeLike | int) -> np.dtype[Any]:
    return to_dtype(element_type) if isinstance(element_type, int) else np.dtype(element_type)


class OrtValue:
    """A NumPy array for the device type "cpu", and a Tensor for any other."""

    def __init__(self, value: Any) -> None:
        self.value = value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        return cls(numpy_obj if device_type == "cpu" else Tensor(numpy_obj, device_id or None))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> "OrtValue":
        """The same bytes as another type."""
        if onnx_element_type in PACKED_BITS:
            return cls(to_array(onnx_element_type, data.shape, np.ascontiguousarray(data)))
        return cls(data.view(to_dtype(onnx_element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /, is_bool_tensor: bool = False) -> "OrtValue":
        """Shares the host memory of a DLPack producer or capsule."""
        if not hasattr(data, "__dlpack__"):
            capsule = data
            data = types.SimpleNamespace(__dlpack__=lambda **options: capsule)
        array = as_array(data)
        return cls(array.view(bool) if is_bool_tensor else array)

    ort_value_from_sparse_tensor = as_sparse_tensor = refused("sparse tensors")

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Iterable[int],
        element_type: DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> "OrtValue":
        if memory_info:
            device_type, device_id = memory_info.name.lower(), memory_info.device_id
        return cls.ortvalue_from_numpy(np.zeros(tuple(shape), _dtype(element_type)), device_type, device_id)

    def numpy(self) -> Array:
        return as_array(self.value)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.value, dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self.value.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.value.__dlpack_device__()

    def tensor_size_in_bytes(self) -> int:
        return byte_count(self.element_type(), self.value.shape)

    def shape(self) -> list[int]:
        return list(self.value.shape)

    def element_type(self) -> int:
        return to_number(self.value.dtype)

    def data_type(self) -> str:
        return type_name(self.element_type())

    def device_name(self) -> str:
        return self.value.device.info.backend if isinstance(self.value, Tensor) else "cpu"

    def is_tensor(self) -> bool:
        return isinstance(self.value, Tensor | np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self.value, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def has_value(self) -> bool:
        return self.value is not None

    def data_ptr(self) -> Any:
        """For IOBinding. Device memory has no host address, so a Tensor stands for itself."""
        return self.value if isinstance(self.value, Tensor) else self.value.ctypes.data

    def update_inplace(self, np_arr: "Array | OrtValue") -> None:
        if isinstance(self.value, Tensor):
            self.value.write(np_arr)
        else:
            np.copyto(self.value, np_arr, casting="equiv")


class OrtValueVector(list[OrtValue]):
    push_back = list.append


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: object = None) -> None:
    for source, target in zip(src, dst, strict=True):
        target.update_inplace(source)


def _at_pointer(device_type: str, element_type: DTypeLike | int, shape: Iterable[int], pointer: Any) -> Array | Tensor:
    dtype, sizes = _dtype(element_type), tuple(shape)
    if isinstance(pointer, Tensor):
        return Tensor._adopt(pointer.device, to_number(dtype), sizes, pointer._memory)
    if device_type != "cpu":
        raise Unsupported(f"Ingot cannot reach {device_type} memory by its address: bind an OrtValue or a Tensor")
    memory: Any = (ctypes.c_char * byte_count(to_number(dtype), sizes)).from_address(pointer)
    return np.ndarray(sizes, dtype, memory)


class IOBinding:
    """The inputs and outputs of InferenceSession.run_with_iobinding."""

    def __init__(self, session: object = None) -> None:
        self._inputs: dict[str, Any] = {}
        # Where each output is written; or None for a new array, and True for a new Tensor.
        self._targets: dict[str, Array | Tensor | bool | None] = {}
        self._results: list[Any] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue | Tensor) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Iterable[int],
        buffer_ptr: Any,
    ) -> None:
        self._inputs[name] = _at_pointer(device_type, element_type, shape, buffer_ptr)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue | Tensor | Array) -> None:
        target = ortvalue.value if isinstance(ortvalue, OrtValue) else ortvalue
        if not isinstance(target, Tensor) and (not target.flags.carray or to_number(target.dtype) in PACKED_BITS):
            raise InvalidArgument(f"output {name!r} needs a contiguous, writable array of a type of 8 bits or more")
        self._targets[name] = target

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int = np.float32,
        shape: Iterable[int] | None = None,
        buffer_ptr: Any = None,
    ) -> None:
        if buffer_ptr is None:
            self._targets[name] = device_type != "cpu" or None
        else:
            self.bind_ortvalue_output(name, _at_pointer(device_type, element_type, shape or (), buffer_ptr))

    def get_outputs(self) -> list[OrtValue]:
        return [OrtValue(result) for result in self._results]

    def get_outputs_as_ortvaluevector(self) -> OrtValueVector:
        return OrtValueVector(self.get_outputs())

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [np.array(result) for result in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._targets.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """Needless: a run waits for its inputs."""

    def synchronize_outputs(self) -> None:
        """Needless: a run returns when its outputs are ready."""
