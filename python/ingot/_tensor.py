"""Tensors that stay on a device."""

import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from . import _native
from ._device import Device, DeviceLike, as_device
from ._errors import InvalidArgument
from ._types import Array, as_array, byte_count, from_array, to_array, to_dtype, to_number

if TYPE_CHECKING:
    from ._native import Spec

_DLPACK_HOST = (1, 0)


class Tensor:
    """A dense array in device memory: a copy of a NumPy array, a PyTorch tensor or any DLPack producer."""

    __slots__ = ("_memory", "_type", "device", "shape")
    device: Device
    shape: tuple[int, ...]
    _type: int
    _memory: object

    def __init__(self, data: Any, device: DeviceLike = None) -> None:
        self.device = as_device(device)
        self._type, self.shape, self._memory = _native.allocate(self.device._handle, from_array(None, as_array(data)))

    @classmethod
    def empty(cls, shape: Iterable[int], dtype: DTypeLike = np.float32, device: DeviceLike = None) -> "Tensor":
        """A tensor whose contents are not set."""
        sizes = tuple(map(operator.index, shape))
        if min(sizes, default=0) < 0:
            raise InvalidArgument(f"the shape {sizes} has a negative size")
        device = as_device(device)
        return cls._adopt(device, *_native.allocate(device._handle, (None, to_number(np.dtype(dtype)), sizes, None)))

    @classmethod
    def _adopt(cls, device: Device, number: int, shape: tuple[int, ...], memory: object) -> "Tensor":
        tensor = cls.__new__(cls)
        tensor.device, tensor._type, tensor.shape, tensor._memory = device, number, shape, memory
        return tensor

    def _spec(self, name: str | None = None) -> "Spec":
        return name, self._type, self.shape, self._memory

    @property
    def dtype(self) -> np.dtype[Any]:
        return to_dtype(self._type)

    def numpy(self) -> Array:
        """A copy on the host."""
        data = np.empty(byte_count(self._type, self.shape), np.uint8)
        with self.device._lock:
            _native.copy(self.device._stream, (None, self._type, self.shape, data), self._spec())
        return to_array(self._type, self.shape, data)

    def write(self, data: Any) -> None:
        """Replaces the contents with an array of the same type and shape."""
        array = as_array(data)
        source = from_array(None, array)
        if source[1:3] != (self._type, self.shape):
            raise InvalidArgument(f"cannot write {array.dtype} {array.shape} to {self.dtype} {self.shape}")
        with self.device._lock:
            self.device._pending = True
            _native.copy(self.device._stream, self._spec(), source)

    def _exported(self, copy: bool | None, error: type[Exception]) -> Array:
        if copy is False:
            raise error("an ingot.Tensor reaches the host only as a copy")
        return self.numpy()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self._exported(copy, ValueError), dtype)

    # No consumer of DLPack can use Vulkan or Metal memory of another library, so the export is a host copy.
    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        return self._exported(copy, BufferError).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_HOST

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (self.numpy(), self.device)

    def __repr__(self) -> str:
        return f"<ingot.Tensor {self.dtype} {self.shape} on {self.device.info.name}>"
