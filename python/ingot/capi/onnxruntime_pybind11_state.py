"""The package's names, and its exceptions as ONNX Runtime calls them."""

from ingot import *  # noqa: F403
from ingot import _binding, _errors

OrtValueVector = _binding.OrtValueVector

Fail = RuntimeException = _errors.Error
NoSuchFile = _errors.FileError
InvalidGraph = InvalidProtobuf = _errors.InvalidModel
NotImplemented = _errors.Unsupported
EngineError = EPFail = _errors.DriverError
DeviceReset = _errors.DeviceLost
ModelLoadCanceled = _errors.Cancelled


class _NeverRaised(_errors.Error):
    """Nothing in Ingot can fail in this way."""


ModelLoaded = ModelRequiresCompilation = NoModel = NotFound = _NeverRaised
