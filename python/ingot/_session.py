"""A loaded model, with the interface of ONNX Runtime's InferenceSession."""

import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from . import _native, _options
from ._binding import IOBinding, OrtValue
from ._compat import PROVIDER, OrtDevice, OrtEpDevice, OrtMemoryInfo, ignored, refused
from ._device import DeviceLike, as_device
from ._errors import Error, FileError, InvalidArgument
from ._files import ModelFiles
from ._kernel import Operator
from ._options import RunOptions, SessionOptions
from ._tensor import Tensor, follow_inputs, is_on_cuda
from ._trace import Trace
from ._types import as_array, from_array, to_array, to_dtype, type_name

if TYPE_CHECKING:
    from ._native import Spec

Feed = Mapping[str, Any]
Provider = str | tuple[str, Mapping[str, Any]]
_PRECISIONS = ("model", "fp16")
_OF_THIS_PROCESS = ("device", "_operators", "_handle", "_files", "_trace")


class NodeArg(NamedTuple):
    """An input or output. A size that can change is its name, or None."""

    name: str
    shape: list[int | str | None]
    type: str


class ModelMetadata(NamedTuple):
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class RunStatistics(NamedTuple):
    """The latest run; see ingot_run_stats in model.h."""

    dispatches: int
    barriers: int
    activation_bytes: int
    live_bytes: int
    plan_seconds: float
    precision: str


class Dispatch(NamedTuple):
    """One row of a profile."""

    kernel: str
    nodes: str
    seconds: float
    flops: float
    bytes: float
    matrix_units: bool
    registers: int | None  # This and the next two are None where the driver does not say.
    spills: int | None
    waves: int | None
    statistics: dict[str, float]  # All that it says, in its own words.


class _Port(NamedTuple):
    name: str
    number: int
    shape: list[int | str | None]
    is_sequence: bool
    is_optional: bool

    def public(self, keys: Sequence[int | str] = ()) -> NodeArg:
        if keys:
            return NodeArg(
                self.name, [], f"seq(map({'string' if isinstance(keys[0], str) else 'int64'},tensor(float)))"
            )
        text = f"seq({type_name(self.number)})" if self.is_sequence else type_name(self.number)
        shape = [] if self.is_sequence else list(self.shape)
        return NodeArg(self.name, shape, f"optional({text})" if self.is_optional else text)


class _Settings(NamedTuple):
    options: SessionOptions
    device: DeviceLike
    precision: str
    plain: bool
    operators: list[Operator]
    seed: int


def _device_id(providers: Sequence[Provider], options: Sequence[Mapping[str, Any]]) -> int | None:
    """The GPU that a program names in ONNX Runtime's way. Zero is what programs write for the default."""
    given = [*options, *(provider[1] for provider in providers if not isinstance(provider, str))]
    return next((int(entry["device_id"]) for entry in given if "device_id" in entry), 0) or None


class InferenceSession:
    """An ONNX model on a device. Threads may share it, and it can be pickled."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        device: DeviceLike = None,
        precision: Literal["model", "fp16"] = "model",
        plain: bool = False,
        data_dir: str | os.PathLike[str] | None = None,
        operators: Sequence[Operator] = (),
        disabled_optimizers: object = None,
        enable_fallback: object = None,
        read_config_from_model: object = None,
    ) -> None:
        if precision not in _PRECISIONS:
            raise InvalidArgument(f"precision is 'model' or 'fp16', not {precision!r}")
        options = sess_options or SessionOptions()
        if device is None:
            device = _device_id(providers or (), [*(provider_options or ()), *options._providers])
        if isinstance(path_or_bytes, str | os.PathLike):
            source: Path | bytes = Path(path_or_bytes).absolute()
        else:
            source = memoryview(path_or_bytes).tobytes() if type(path_or_bytes) is not bytes else path_or_bytes
        folder = None if data_dir is None else Path(data_dir).absolute()
        settings = _Settings(options._snapshot(), device, precision, plain, list(operators), _options._seed)
        self._load(source, folder, settings, options)
        # Programs read these, though ONNX Runtime calls them private.
        self._model_path = str(source) if isinstance(source, Path) else None
        self._providers, self._provider_options = self.get_providers(), self.get_provider_options()

    def _load(self, source: Path | bytes, folder: Path | None, settings: _Settings, options: SessionOptions) -> None:
        self.device = as_device(settings.device)
        self._settings = settings
        self._operators = [operator._spec() for operator in settings.operators]  # The library refers to these.
        self._handle, (inputs, defaults, outputs, keys, metadata, data_files, self._fingerprint) = options._load(
            self.device._handle,
            bytes(source),
            isinstance(source, Path),
            bytes(folder or b""),
            _PRECISIONS.index(settings.precision),
            settings.plain,
            self._operators,
            settings.options._overrides(settings.seed),
        )
        self._files = ModelFiles(source, folder, data_files)
        self._trace = Trace(settings.options.profile_file_prefix) if settings.options.enable_profiling else None
        self._inputs, self._defaults, self._outputs = ([_Port(*p) for p in ps] for ps in (inputs, defaults, outputs))
        self._ports = {port.name: port for port in self._inputs + self._defaults}
        self._output_names = [port.name for port in self._outputs]
        self._keys = {name: own for name, own in zip(self._output_names, keys, strict=True) if own}
        self._metadata = metadata

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feed,
        run_options: RunOptions | None = None,
        *,
        on_device: bool = False,
    ) -> list[Any]:
        """The named outputs, or all of them: NumPy arrays and ZipMap's dictionaries, or Tensors with `on_device`."""
        results = self._tensors(output_names, input_feed, run_options, on_device)
        if self._keys and not on_device:
            for i, name in enumerate(output_names or self._output_names):
                if keys := self._keys.get(name):
                    results[i] = [dict(zip(keys, row, strict=True)) for row in results[i].tolist()]
        return results

    def _tensors(
        self, output_names: Sequence[str] | None, input_feed: Feed, run_options: RunOptions | None, on_device: bool
    ) -> list[Any]:
        outputs = self._new_outputs(output_names, on_device)
        results = [self._result(r, on_device) for r in self._run(run_options, self._feed(input_feed), outputs)]
        return follow_inputs(results, input_feed.values(), self.device) if on_device else results

    def _new_outputs(self, names: Sequence[str] | None, on_device: bool) -> "list[Spec]":
        return [(name, 0, (), on_device or None) for name in names or self._output_names]

    def _run(self, options: RunOptions | None, *arguments: Any) -> list[Any]:
        if trace := self._trace:
            with trace.event("model_run"):
                return self._call(_native.run, options, *arguments)
        return self._call(_native.run, options, *arguments)

    def _call(
        self, function: Callable[..., list[Any] | None], options: RunOptions | None, *arguments: Any
    ) -> list[Any]:
        """A cancellation ends all calls on a model. Those that it was not meant for start again, and so does one that
        Ctrl-C ended, if the program's own handler raises nothing."""
        results = None
        while results is None:
            results = (
                options._call(function, self._handle, *arguments) if options else function(self._handle, *arguments)
            )
        return results

    def prepare(
        self,
        ranges: Mapping[str, int | tuple[int, int]] | None = None,
        *,
        input_feed: Feed | None = None,
        output_names: Sequence[str] | None = None,
        on_device: bool = False,
        progress: Callable[[int], object] | None = None,
        run_options: RunOptions | None = None,
        tune_seconds: float = 0,
    ) -> None:
        """Compiles now what runs will need at any size.

        `ranges` gives named free sizes a value, or their least and most. The next three are an example of a run;
        without one, the inputs are the required ones, on the host. `progress` gets the number of executables so far,
        and an exception from it ends the call. With `tune_seconds`, the example is first run for about that long with
        many schedules, and the quickest are kept in the kernel cache.
        """
        bounds = [(name, *(r if isinstance(r, Sequence) else (r, r))) for name, r in (ranges or {}).items()]
        outputs = self._new_outputs(output_names, on_device)
        self._call(_native.prepare, run_options, self._feed(input_feed or {}), outputs, bounds, progress, tune_seconds)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feed,
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs in a new thread, which calls `callback` with the outputs, `user_data` and an error's message or ""."""

        def work(feed: Feed) -> None:
            try:
                results, message = self.run(output_names, feed, run_options), ""
            except Exception as error:
                results, message = [], str(error)
            callback(results, user_data, message)

        threading.Thread(target=work, args=(dict(input_feed),)).start()

    def profile(self, input_feed: Feed, *, on_device: bool = False) -> list[Dispatch]:
        """Runs the model as `run` does, and times each dispatch alone."""
        rows: list[tuple[Any, ...]] = []
        self._run(None, self._feed(input_feed), self._new_outputs(None, on_device), rows)
        return [Dispatch._make([*row[:6], *(None if n < 0 else n for n in row[6:9]), dict(row[9])]) for row in rows]

    def statistics(self) -> RunStatistics:
        statistics = RunStatistics(*_native.run_statistics(self._handle))
        return statistics._replace(precision=_PRECISIONS[int(statistics.precision)])

    def _feed(self, feed: Feed) -> "list[Spec]":
        return [from_array(n, v) if type(v) is np.ndarray else self._input(n, v) for n, v in feed.items()]

    def _input(self, name: str, value: Any, is_item: bool = False) -> "Spec":
        if isinstance(value, OrtValue):
            value = value.value
        if isinstance(value, Tensor):
            return self._on_device(name, value)
        if is_on_cuda(value, self.device):
            return Tensor(value, self.device)._spec(name)
        port = self._ports.get(name)
        if port and value is None:
            return name, port.number, (), None
        if port and port.is_sequence and not is_item and isinstance(value, list | tuple):
            return name, port.number, (), [self._input(name, item, is_item=True) for item in value]
        # Python's own numbers have no width, so they take the model's.
        if port and type(value) in (list, tuple, int, float, bool):
            value = np.array(value, to_dtype(port.number))
        return from_array(name, as_array(value))

    def _on_device(self, name: str, tensor: Tensor) -> "Spec":
        if tensor.device is not self.device:
            raise InvalidArgument(f"the tensor for {name!r} belongs to another Device than the session")
        self.device.synchronize()
        return tensor._spec(name)

    def _result(self, result: Any, on_device: bool) -> Any:
        if type(result) is tuple:
            return Tensor._adopt(self.device, *result) if on_device else to_array(*result)
        return result and [self._result(item, on_device) for item in result]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        targets = iobinding._targets
        outputs = [
            self._on_device(name, target) if isinstance(target, Tensor) else (name, 0, (), target)
            for name, target in targets.items()
        ]
        results = self._run(run_options, self._feed(iobinding._inputs), outputs)
        iobinding._results = []
        for (name, target), result in zip(targets.items(), results, strict=True):
            if not isinstance(target, Tensor | np.ndarray):
                iobinding._results.append(self._result(result, bool(target)))
            elif type(result) is tuple and (to_dtype(result[0]), result[1]) == (target.dtype, target.shape):
                iobinding._results.append(target)
            else:
                actual = f"{to_dtype(result[0])} {result[1]}" if type(result) is tuple else "not a tensor"
                raise InvalidArgument(f"output {name!r} is {actual}, but is bound to {target.dtype} {target.shape}")

    def run_with_ort_values(
        self, output_names: Sequence[str] | None, input_dict_ort_values: Feed, run_options: RunOptions | None = None
    ) -> list[OrtValue]:
        return [OrtValue(result) for result in self._tensors(output_names, input_dict_ort_values, run_options, False)]

    def run_with_ortvaluevector(
        self,
        run_options: RunOptions | None,
        feed_names: Sequence[str],
        feeds: Sequence[OrtValue],
        fetch_names: Sequence[str],
        fetches: list[OrtValue],
        fetch_devices: Sequence[OrtDevice],
    ) -> None:
        feed = dict(zip(feed_names, feeds, strict=True))
        on_device = any(device.device_type() for device in fetch_devices)
        fetches[:] = map(OrtValue, self._tensors(fetch_names, feed, run_options, on_device))

    def get_inputs(self) -> list[NodeArg]:
        return [port.public() for port in self._inputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [port.public() for port in self._defaults]

    def get_outputs(self) -> list[NodeArg]:
        return [port.public(self._keys.get(port.name, ())) for port in self._outputs]

    def get_modelmeta(self) -> ModelMetadata:
        *texts, version, properties = self._metadata
        return ModelMetadata._make([*(text or "" for text in texts), version, dict(properties)])

    def get_session_options(self) -> SessionOptions:
        return self._settings.options._snapshot()

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {"device": self.device.info.name}}

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [OrtMemoryInfo() for _ in self._inputs]

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [OrtMemoryInfo() for _ in self._outputs]

    def get_input_epdevices(self) -> list[OrtEpDevice | None]:
        return [None for _ in self._inputs]

    def get_tuning_results(self) -> list[Any]:
        return []

    def create_ortvalue_from_shape_and_type(
        self,
        shape: Iterable[int],
        element_type: DTypeLike | int,
        device_type: str,
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        value = OrtValue.ortvalue_from_shape_and_type(shape, element_type)
        return value if device_type == "cpu" else OrtValue(Tensor(value.value, self.device))

    def get_profiling_start_time_ns(self) -> int:
        return self._trace.start if self._trace else 0

    def end_profiling(self) -> str:
        """Writes the trace, if the options enabled profiling, and gives its path."""
        trace, self._trace = self._trace, None
        return trace.write() if trace else ""

    # A session stays on its device, and has nothing to tune or to fall back on.
    set_providers = disable_fallback = enable_fallback = ignored
    set_ep_dynamic_options = set_tuning_results = release_captured_graph = ignored
    get_provider_graph_assignment_info = refused("subgraphs for providers")

    def __getstate__(self) -> dict[str, Any]:
        """The model travels whole, since another machine may lack its files or have others in their place."""
        model, data_files, touched = self._files.read()
        options = self._settings.options._snapshot()
        options._data_files |= data_files
        state = {name: value for name, value in vars(self).items() if name not in _OF_THIS_PROCESS}
        state |= {"_settings": self._settings._replace(options=options), "model": model}
        if touched:  # The receiver would notice too, but an error there is harder to see.
            try:
                InferenceSession.__new__(InferenceSession).__setstate__(state)
            except Error as error:
                raise FileError(f"cannot pickle the session: {', '.join(touched)} changed after the load") from error
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({name: value for name, value in state.items() if name != "model"})
        self._load(state["model"], None, state["_settings"], SessionOptions())
        if self._fingerprint != state["_fingerprint"]:
            raise FileError("the session's files or initialisers changed between its load and its pickling")
