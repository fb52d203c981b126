"""Element types, and NumPy arrays in the form that the library takes."""

import contextlib
import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ._errors import InvalidArgument, Unsupported

if TYPE_CHECKING:
    from ._native import Spec

Array = NDArray[Any]

# ONNX's number: ONNX Runtime's spelling, and NumPy's or ml_dtypes'.
_NAMES = {
    1: ("float", "float32"),
    2: ("uint8", "uint8"),
    3: ("int8", "int8"),
    4: ("uint16", "uint16"),
    5: ("int16", "int16"),
    6: ("int32", "int32"),
    7: ("int64", "int64"),
    9: ("bool", "bool"),
    10: ("float16", "float16"),
    11: ("double", "float64"),
    12: ("uint32", "uint32"),
    13: ("uint64", "uint64"),
    16: ("bfloat16", "bfloat16"),
    17: ("float8e4m3fn", "float8_e4m3fn"),
    18: ("float8e4m3fnuz", "float8_e4m3fnuz"),
    19: ("float8e5m2", "float8_e5m2"),
    20: ("float8e5m2fnuz", "float8_e5m2fnuz"),
    21: ("uint4", "uint4"),
    22: ("int4", "int4"),
    23: ("float4e2m1", "float4_e2m1fn"),
    24: ("float8e8m0", "float8_e8m0fnu"),
    25: ("uint2", "uint2"),
    26: ("int2", "int2"),
}

# The library packs these types, and NumPy gives each element a byte.
PACKED_BITS = {21: 4, 22: 4, 23: 4, 25: 2, 26: 2}

with contextlib.suppress(ImportError):
    import ml_dtypes  # noqa: F401  It teaches NumPy the names of the types from bfloat16 on.

_DTYPES: dict[int, np.dtype[Any]] = {n: np.dtype(name) for n, (_, name) in _NAMES.items() if name in np.sctypeDict}
_NUMBERS = {dtype: number for number, dtype in _DTYPES.items()}


def type_name(number: int) -> str:
    return f"tensor({_NAMES[number][0] if number in _NAMES else 'undefined'})"


def type_number(name: str) -> int:
    numbers = {type_name(number): number for number in _NAMES}
    if name not in numbers:
        raise InvalidArgument(f"{name!r} is not a type of tensor that Ingot has")
    return numbers[name]


def to_dtype(number: int) -> np.dtype[Any]:
    if number not in _DTYPES:
        raise Unsupported(f"NumPy cannot hold a {type_name(number)}: install a recent ml_dtypes")
    return _DTYPES[number]


def to_number(dtype: np.dtype[Any], name: str | None = None) -> int:
    if dtype not in _NUMBERS:
        raise InvalidArgument(f"{f'input {name!r}' if name else 'the array'} has the unsupported type {dtype}")
    return _NUMBERS[dtype]


def _shifts(bits: int) -> Array:
    return np.arange(0, 8, bits, dtype=np.uint8)


def from_array(name: str | None, array: Array) -> "Spec":
    number = _NUMBERS.get(array.dtype)
    if number is None:
        array = array.astype(array.dtype.newbyteorder("=")) if array.dtype.kind in "iuf" else array
        number = to_number(array.dtype, name)
    data = np.ascontiguousarray(array)
    if bits := PACKED_BITS.get(number):
        codes = np.pad(data.reshape(-1).view(np.uint8), (0, -data.size % (8 // bits))) & (1 << bits) - 1
        data = np.bitwise_or.reduce(codes.reshape(-1, 8 // bits) << _shifts(bits), axis=1)
    return name, number, array.shape, data


def to_array(number: int, shape: tuple[int, ...], memory: Any) -> Array:
    if bits := PACKED_BITS.get(number):
        codes = np.frombuffer(memory, np.uint8)[:, None] >> _shifts(bits) & (1 << bits) - 1
        memory = codes.reshape(-1)[: math.prod(shape)]
    return np.ndarray(shape, to_dtype(number), memory)


def byte_count(number: int, shape: tuple[int, ...]) -> int:
    bits = PACKED_BITS.get(number) or 8 * to_dtype(number).itemsize
    return (math.prod(shape) * bits + 7) // 8


def is_torch(value: Any) -> bool:
    return hasattr(value, "__torch_function__")


def as_array(value: Any) -> Array:
    """A host array with the contents of a PyTorch tensor, of any DLPack producer or of anything that NumPy reads."""
    if is_torch(value):
        return _from_torch(value)
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    return np.asarray(value)


def _from_torch(tensor: Any) -> Array:
    import torch

    dtype = np.dtype(np.sctypeDict.get(str(tensor.dtype).removeprefix("torch."), np.void))
    if to_number(dtype) < 16:
        return np.asarray(tensor.numpy(force=True))
    # PyTorch hands NumPy no type of ml_dtypes, so the bits cross as integers.
    return _from_torch(tensor.detach().view(getattr(torch, f"int{8 * dtype.itemsize}"))).view(dtype)


def to_torch(array: Array) -> Any:
    import torch

    if _NUMBERS[array.dtype] < 16:
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))
