"""ONNX Runtime's settings and queries. Ingot has nothing to tune, so the settings are kept and have no effect."""

import dataclasses
import enum
import logging

PROVIDER = "IngotExecutionProvider"


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclasses.dataclass
class _Options:
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = dataclasses.field(default_factory=dict)

    def _add_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def _get_entry(self, key: str) -> str:
        return self._entries[key]


@dataclasses.dataclass
class SessionOptions(_Options):
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    use_deterministic_compute: bool = False
    optimized_model_filepath: str = ""

    add_session_config_entry = _Options._add_entry
    get_session_config_entry = _Options._get_entry

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Needless: each plan is made for the shapes of its inputs."""


class RunOptions(_Options):
    add_run_config_entry = _Options._add_entry
    get_run_config_entry = _Options._get_entry


def get_available_providers() -> list[str]:
    """Programs count on finding the CPU provider here. Whichever they ask for, Ingot runs the model."""
    return [PROVIDER, "CPUExecutionProvider"]


def get_device() -> str:
    return "GPU"


def set_default_logger_severity(level: int) -> None:
    """From 0, verbose, to 4, fatal."""
    logging.getLogger("ingot").setLevel(logging.DEBUG + 10 * level)
