"""The file that SessionOptions.enable_profiling asks for."""

import contextlib
import json
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any


class Trace:
    """A session's runs, in Chrome's trace format."""

    def __init__(self, prefix: str) -> None:
        self.start, self._events = time.time_ns(), list[dict[str, Any]]()
        self._path = f"{prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}_{self.start // 1000 % 10**6:06}.json"

    @contextlib.contextmanager
    def event(self, name: str) -> Iterator[None]:
        start = time.time_ns()
        yield
        times = {"ts": (start - self.start) // 1000, "dur": (time.time_ns() - start) // 1000}
        thread = {"pid": os.getpid(), "tid": threading.get_native_id()}
        self._events.append({"cat": "Session", "ph": "X", "name": name, "args": {}, **times, **thread})

    def write(self) -> str:
        Path(self._path).write_text(json.dumps(self._events))
        return self._path
