"""The rest of ONNX Runtime's module: its queries, its log, and the names that have no meaning here."""

import dataclasses
import enum
import logging
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from ._device import devices
from ._errors import Unsupported

PROVIDER = "IngotExecutionProvider"


def ignored(*arguments: Any, **keywords: Any) -> None:
    """Has no meaning in Ingot, and no effect."""


def refused(feature: str) -> Callable[..., NoReturn]:
    """For what would change results, and so cannot be ignored."""

    def refuse(*arguments: Any, **keywords: Any) -> NoReturn:
        raise Unsupported(f"Ingot has no {feature}")

    return refuse


class _Refused(type):
    """A class that annotations and isinstance can name, and whose constructors all raise Unsupported."""

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return cls.__new__


def _refused_classes(feature: str, names: str) -> list[Any]:
    return [_Refused(name, (), {"__new__": refused(feature)}) for name in names.split()]


AdapterFormat, LoraAdapter = _refused_classes("LoRA adapters", "AdapterFormat LoraAdapter")
SparseTensor, OrtSyncStream = _refused_classes("sparse tensors", "SparseTensor") + _refused_classes(
    "streams to share", "OrtSyncStream"
)
ModelCompiler, OrtEpContextData, OrtEpContextDataBuffer, OrtExternalInitializerInfo = _refused_classes(
    "compiled models", "ModelCompiler OrtEpContextData OrtEpContextDataBuffer OrtExternalInitializerInfo"
)
ModelPackage, ModelPackageComponentContext, ModelPackageContext, ModelPackageOptions = _refused_classes(
    "model packages", "ModelPackage ModelPackageComponentContext ModelPackageContext ModelPackageOptions"
)
OrtEpAssignedNode, OrtEpAssignedSubgraph = _refused_classes(
    "subgraphs for providers", "OrtEpAssignedNode OrtEpAssignedSubgraph"
)

create_and_register_allocator = create_and_register_allocator_v2 = set_global_thread_pool_sizes = ignored
disable_telemetry_events = enable_telemetry_events = set_default_logger_verbosity = preload_dlls = ignored
register_execution_provider_library = unregister_execution_provider_library = ignored

ModelPackageWriteMode = enum.IntEnum("ModelPackageWriteMode", "PRESERVE DENSE", start=0)
OrtAllocatorType = enum.IntEnum("OrtAllocatorType", "INVALID ORT_DEVICE_ALLOCATOR ORT_ARENA_ALLOCATOR", start=-1)
OrtCompileApiFlags = enum.IntFlag(
    "OrtCompileApiFlags", {"NONE": 0, "ERROR_IF_NO_NODES_COMPILED": 1, "ERROR_IF_OUTPUT_FILE_EXISTS": 2}
)
OrtDeviceMemoryType = enum.IntEnum("OrtDeviceMemoryType", {"DEFAULT": 0, "HOST_ACCESSIBLE": 5})
OrtExecutionProviderDevicePolicy = enum.IntEnum(
    "OrtExecutionProviderDevicePolicy",
    "DEFAULT PREFER_CPU PREFER_NPU PREFER_GPU MAX_PERFORMANCE MAX_EFFICIENCY MIN_OVERALL_POWER",
    start=0,
)
OrtHardwareDeviceType = enum.IntEnum("OrtHardwareDeviceType", "CPU GPU NPU", start=0)
OrtMemoryInfoDeviceType = enum.IntEnum("OrtMemoryInfoDeviceType", "CPU GPU FPGA NPU", start=0)
OrtMemType = enum.IntEnum("OrtMemType", {"CPU_INPUT": -2, "CPU_OUTPUT": -1, "CPU": -1, "DEFAULT": 0})
OrtSparseFormat = enum.IntEnum(
    "OrtSparseFormat",
    {"ORT_SPARSE_UNDEFINED": 0, "ORT_SPARSE_COO": 1, "ORT_SPARSE_CSRC": 2, "ORT_SPARSE_BLOCK_SPARSE": 4},
)


class OrtDeviceVendorId(enum.IntEnum):
    NONE = 0
    AMD = 0x1002
    NVIDIA = 0x10DE
    ARM = 0x13B5
    MICROSOFT = 0x1414
    HUAWEI = 0x19E5
    QUALCOMM = 0x5143
    INTEL = 0x8086


class OrtArenaCfg:
    """Has no effect: Ingot plans its memory."""

    max_mem = 0
    arena_extend_strategy = initial_chunk_size_bytes = initial_growth_chunk_size_bytes = -1
    max_dead_bytes_per_chunk = max_power_of_two_extend_bytes = -1
    __init__ = ignored


@dataclasses.dataclass
class OrtMemoryInfo:
    name: str = "Cpu"
    allocator_type: int = OrtAllocatorType.ORT_DEVICE_ALLOCATOR
    device_id: int = 0
    mem_type: int = OrtMemType.DEFAULT
    device_mem_type: int = OrtDeviceMemoryType.DEFAULT
    device_vendor_id: int = 0

    @classmethod
    def create_v2(
        cls, name: str, device_type: int, vendor_id: int, device_id: int, mem_type: int, alignment: int, allocator: int
    ) -> "OrtMemoryInfo":
        return cls(name, allocator, device_id, device_mem_type=mem_type, device_vendor_id=vendor_id)


class OrtDevice:
    """The host for the name "cpu", and Ingot's device for any other."""

    def __init__(self, name: str, device_id: int, vendor_id: int = 0, memory_type: int = 0) -> None:
        self._name, self._id, self._vendor, self._memory = name, device_id, max(vendor_id, 0), memory_type

    @classmethod
    def make(cls, ort_device_name: str, device_id: int, vendor_id: int = 0, memory_type: int = 0) -> "OrtDevice":
        return cls(ort_device_name, device_id, vendor_id, memory_type)

    def device_id(self) -> int:
        return self._id

    def device_type(self) -> int:
        return OrtMemoryInfoDeviceType.CPU if self._name == "cpu" else OrtMemoryInfoDeviceType.GPU

    def device_vendor_id(self) -> int:
        return self._vendor

    def device_mem_type(self) -> int:
        return self._memory


class OrtHardwareDevice(NamedTuple):
    type: int
    vendor: str
    vendor_id: int
    device_id: int
    metadata: dict[str, str]


class OrtEpDevice(NamedTuple):
    device: OrtHardwareDevice
    ep_options: dict[str, str]
    ep_metadata: dict[str, str]
    ep_name: str = PROVIDER
    ep_vendor: str = "Ingot"

    def memory_info(self, memory_type: int) -> OrtMemoryInfo:
        index, vendor = self.device.device_id, self.device.vendor_id
        return OrtMemoryInfo("Ingot", device_id=index, device_mem_type=memory_type, device_vendor_id=vendor)

    def create_sync_stream(self) -> Any:
        return OrtSyncStream()


def get_ep_devices() -> list[OrtEpDevice]:
    """One for each of ingot.devices()."""
    vendors = {int(vendor): vendor.name for vendor in OrtDeviceVendorId}
    result = []
    for index, info in enumerate(devices()):
        kind = OrtHardwareDeviceType.CPU if info.kind == "software" else OrtHardwareDeviceType.GPU
        hardware = OrtHardwareDevice(kind, vendors.get(info.vendor, ""), info.vendor, index, {"Description": info.name})
        result.append(OrtEpDevice(hardware, {"device_id": str(index)}, {}))
    return result


def get_available_providers() -> list[str]:
    """Programs count on finding the CPU provider here. Whichever they ask for, Ingot runs the model."""
    return [PROVIDER, "CPUExecutionProvider"]


get_all_providers = get_available_providers


def get_device() -> str:
    return "GPU"


def has_collective_ops() -> bool:
    return False


def get_version_string() -> str:
    from . import __version__

    return __version__


def get_build_info() -> str:
    return f"Ingot {get_version_string()}"


def print_debug_info() -> None:
    print(get_build_info(), *devices(), sep="\n")


def set_default_logger_severity(level: int) -> None:
    """From 0, verbose, to 4, fatal."""
    logging.getLogger("ingot").setLevel(logging.DEBUG + 10 * level)


class _Callback(logging.Handler):
    callback: Callable[[int, str, str, str, str], None]

    def emit(self, record: logging.LogRecord) -> None:
        self.callback((record.levelno - logging.DEBUG) // 10, "ingot", "", "", record.getMessage())


_handler = _Callback()


def set_default_logger_callback(callback: Callable[[int, str, str, str, str], None] | None, severity: int = 2) -> None:
    """`callback` gets the severity, the category, two empty strings and the message."""
    logging.getLogger("ingot").removeHandler(_handler)
    if callback:
        _handler.callback = callback
        logging.getLogger("ingot").addHandler(_handler)
        set_default_logger_severity(severity)
