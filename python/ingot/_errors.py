"""One exception for each failing status of the C API."""


class Error(RuntimeError):
    """Any failure that the library reports."""


class InvalidArgument(Error, ValueError):
    """A call broke a rule of the API, or an input does not fit the model."""


class FileError(Error, OSError):
    """A file cannot be read."""


class InvalidModel(Error):
    """The file is not a valid ONNX model."""


class Unsupported(Error, NotImplementedError):
    """Valid, but beyond Ingot or this device."""


class NoDevice(Error):
    """There is no driver, or no such device."""


class OutOfMemory(Error, MemoryError):
    """The host or the device lacks memory."""


class CompileError(Error):
    """A kernel does not compile."""


class DriverError(Error):
    """The driver failed."""


class DeviceLost(DriverError):
    """The device was reset. Sessions and tensors made afterwards work again."""


class Cancelled(Error):
    """RunOptions.terminate ended the run."""


_IN_ORDER = (InvalidArgument, FileError, InvalidModel, Unsupported, NoDevice, OutOfMemory, CompileError, DriverError)
BY_STATUS = dict(enumerate((*_IN_ORDER, DeviceLost, Cancelled), start=2))
