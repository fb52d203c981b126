"""Users' own kernels."""

import math
import numbers
import operator
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from . import _native
from ._device import DeviceLike, as_device
from ._errors import InvalidArgument, Unsupported
from ._tensor import Tensor
from ._types import Array, as_array, is_torch, to_dtype, to_number, to_torch

if TYPE_CHECKING:
    from ._native import Spec

Threads = int | Sequence[int]

# Values of ingot_parameter_kind: those that take an array, and the push constants.
_BUFFER, _UNIFORM, _SCALAR, _ADDRESS, _BYTES = 0, 1, 5, 6, 7
_OPERATOR_CONSTANT_BYTES = 128


class _Parameter(NamedTuple):
    name: str
    kind: int
    number: int
    place: int
    size: int
    written: bool

    def pack(self, value: Any) -> bytes:
        """The bytes of a push constant."""
        if self.kind == _SCALAR and isinstance(value, numbers.Real | np.bool_):
            dtype = to_dtype(self.number)
            is_whole = not isinstance(value, float | np.floating)
            if dtype.kind == "f":
                return np.array(value, dtype).tobytes()
            if is_whole and dtype.kind == "b":
                return int(bool(value)).to_bytes(self.size, "little")
            if is_whole and np.iinfo(dtype).min <= int(value) <= np.iinfo(dtype).max:  # type: ignore[arg-type]
                return np.array(value, dtype).tobytes()
        if isinstance(value, bytes) and len(value) == self.size:
            return value
        expected = to_dtype(self.number) if self.kind == _SCALAR else f"{self.size} bytes"
        raise InvalidArgument(f"the push constant {self.name!r} takes {expected}, not {value!r}")


def _grid(threads: Threads) -> tuple[int, ...]:
    sizes = tuple(map(operator.index, threads if isinstance(threads, Sequence) else [threads]))
    if not 1 <= len(sizes) <= 3 or not all(0 <= size < 1 << 63 for size in sizes):
        raise InvalidArgument(f"threads is one to three counts, not {threads!r}")
    return (0, 1, 1) if 0 in sizes else (*sizes, 1, 1)[:3]


def _write_back(target: Any, result: Array) -> None:
    if is_torch(target):
        target.detach().copy_(to_torch(result))
    elif isinstance(target, np.ndarray) and target.flags.writeable:
        target[...] = result
    else:
        raise InvalidArgument(f"the kernel wrote to an argument that cannot be changed, a {type(target).__name__}")


class Kernel:
    """A GLSL compute shader. `constants` gives the values of `layout(constant_id = N)`."""

    def __init__(
        self, glsl: str, device: DeviceLike = None, name: str = "kernel", constants: Mapping[int, float] | None = None
    ) -> None:
        self._arguments = glsl, device, name, constants
        self.device = as_device(device)
        packed = b"".join(struct.pack("Id", *constant) for constant in (constants or {}).items())
        self._handle, fields = _native.create_kernel(self.device._handle, name, glsl, packed)
        parameters = [_Parameter(*parameter) for parameter in fields]
        self._arrays = [parameter for parameter in parameters if parameter.kind in (_BUFFER, _UNIFORM, _ADDRESS)]
        self._scalars = [parameter for parameter in parameters if parameter.kind in (_SCALAR, _BYTES)]
        self._parameters = parameters
        if len(self._arrays) + len(self._scalars) < len(parameters):
            raise Unsupported("kernels with images are launched through the C API")

    def __call__(self, *args: Any, threads: Threads | None = None) -> None:
        """Arrays fill the kernel's buffers in order, and numbers its push constants.

        By default there is a thread for each element of the last array that the kernel can write. With Tensors the
        call returns at once. Host arrays are copied to the device, and the call returns when they have been updated.
        """
        scalars = [arg for arg in args if isinstance(arg, numbers.Number | np.generic | bytes)]
        arrays = [arg for arg in args if not any(arg is scalar for scalar in scalars)]
        if (len(arrays), len(scalars)) != (len(self._arrays), len(self._scalars)):
            expected = ", ".join(parameter.name for parameter in self._parameters)
            raise InvalidArgument(
                f"the kernel takes {len(self._arrays)} arrays and {len(self._scalars)} numbers ({expected}), "
                f"not {len(arrays)} and {len(scalars)}"
            )
        tensors = {id(array): array if isinstance(array, Tensor) else Tensor(array, self.device) for array in arrays}
        pairs = list(zip(self._arrays, arrays, strict=True))
        values: dict[_Parameter, Spec | bytes] = {p: tensors[id(array)]._spec() for p, array in pairs}
        values |= {p: p.pack(scalar) for p, scalar in zip(self._scalars, scalars, strict=True)}
        written = [array for p, array in pairs if p.written or p.kind == _ADDRESS]
        if threads is None:
            if not written:
                raise InvalidArgument("the kernel writes no array, so give its number of threads")
            threads = math.prod(tensors[id(written[-1])].shape)

        with self.device._lock:
            self.device._pending = True
            _native.launch(self.device._stream, self._handle, _grid(threads), [values[p] for p in self._parameters])
        # An array that the kernel left alone may be read-only, or overlap one that it changed.
        results = [(array, tensors[id(array)].numpy()) for array in written if not isinstance(array, Tensor)]
        for array, result in [pair for pair in results if as_array(pair[0]).tobytes() != pair[1].tobytes()]:
            _write_back(array, result)

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel, self._arguments


class Layout(NamedTuple):
    """A tensor's shape and type."""

    shape: tuple[int, ...]
    dtype: DTypeLike


class Launch(NamedTuple):
    """What an operator's plan returns: its outputs, its threads and the kernel's push constants."""

    outputs: Sequence[tuple[Sequence[int], DTypeLike]]
    threads: Threads
    scalars: Sequence[Any] = ()


class Operator(NamedTuple):
    """A kernel as an ONNX operator, for InferenceSession's `operators`. Its buffers are the inputs, then the outputs.

    `plan` is called once for each set of shapes, with a Layout for each input. Those of the node's attributes that are
    named in `attributes` follow as keywords, each a list of numbers.
    """

    domain: str
    name: str
    kernel: Kernel
    plan: Callable[..., Launch]
    attributes: Sequence[str] = ()

    def _spec(self) -> tuple[Any, ...]:
        return self.domain, self.name, self.kernel._handle, self._plan, tuple(self.attributes)

    def _plan(self, inputs: list[Any], attributes: list[list[float]], output_count: int) -> tuple[Any, ...]:
        keywords = {name: values for name, values in zip(self.attributes, attributes, strict=True) if values}
        launch = Launch(*self.plan(*(Layout(shape, to_dtype(number)) for number, shape in inputs), **keywords))
        parameters = self.kernel._scalars
        if (len(launch.outputs), len(launch.scalars)) != (output_count, len(parameters)):
            raise InvalidArgument(
                f"the plan of {self.name} must give {output_count} outputs and {len(parameters)} numbers"
            )
        constants = bytearray(max((p.place + p.size for p in parameters), default=0))
        for p, scalar in zip(parameters, launch.scalars, strict=True):
            constants[p.place : p.place + p.size] = p.pack(scalar)
        if len(constants) > _OPERATOR_CONSTANT_BYTES:
            raise Unsupported(f"an operator has at most {_OPERATOR_CONSTANT_BYTES} bytes of push constants")
        outputs = [(to_number(np.dtype(dtype)), tuple(shape)) for shape, dtype in launch.outputs]
        return outputs, _grid(launch.threads), bytes(constants)
