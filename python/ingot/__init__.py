"""Runs ONNX models and your own kernels on any GPU. `import ingot as ort` stands in for ONNX Runtime."""

import atexit
import logging
import threading

from . import _device, _errors, _native
from ._binding import IOBinding, OrtValue
from ._compat import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from ._device import Device, DeviceInfo, DeviceStatistics, Feature, devices
from ._errors import (
    CompileError,
    DeviceLost,
    DriverError,
    Error,
    FileError,
    InvalidArgument,
    InvalidModel,
    NoDevice,
    OutOfMemory,
    Unsupported,
)
from ._kernel import Kernel, Launch, Layout, Operator
from ._session import Dispatch, InferenceSession, ModelMetadata, NodeArg, RunStatistics
from ._tensor import Tensor

__all__ = [
    "CompileError",
    "Device",
    "DeviceInfo",
    "DeviceLost",
    "DeviceStatistics",
    "Dispatch",
    "DriverError",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "Feature",
    "FileError",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgument",
    "InvalidModel",
    "Kernel",
    "Launch",
    "Layout",
    "ModelMetadata",
    "NoDevice",
    "NodeArg",
    "Operator",
    "OrtValue",
    "OutOfMemory",
    "RunOptions",
    "RunStatistics",
    "SessionOptions",
    "Tensor",
    "Unsupported",
    "devices",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]


def _make_error(status: int, message: str) -> Exception:
    error = _errors.BY_STATUS.get(status, Error)(message)
    if isinstance(error, DeviceLost):
        _device.shared.clear()
    return error


def _log(level: int, message: str) -> None:
    logging.getLogger("ingot").log((logging.INFO, logging.WARNING, logging.ERROR)[level], "%s", message)


__version__ = _native.start(_make_error, _log, threading.main_thread().ident)
atexit.register(_native.stop)
