"""The files that a session was loaded from, for its pickle."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from ._errors import FileError

# Up to this size, a copy costs little and lets the session outlive its files.
KEPT_BYTES = 16 << 20


class ModelFiles:
    """The model, and its external data by location."""

    def __init__(self, model: Path | bytes, data_dir: Path | None, locations: Sequence[str]) -> None:
        folder = data_dir or (model.parent if isinstance(model, Path) else Path())
        self._files: dict[str, Path | bytes] = {"": model} | {location: folder / location for location in locations}
        self._stamps: dict[Path, tuple[int, ...]] = {}
        with contextlib.suppress(OSError):  # Only a pickle needs them.
            self._stamps = {file: _stamp(file) for file in self._files.values() if isinstance(file, Path)}
            if sum(stamp[0] for stamp in self._stamps.values()) <= KEPT_BYTES:
                self._files = dict(self._contents())

    def _contents(self) -> dict[str, bytes]:
        return {name: file.read_bytes() if isinstance(file, Path) else file for name, file in self._files.items()}

    def read(self) -> tuple[bytes, dict[str, bytes], list[str]]:
        """The model, its external data, and the paths that have been written to since the load."""
        try:
            contents = self._contents()
            paths = [file for file in self._files.values() if isinstance(file, Path)]
            touched = [str(path) for path in paths if _stamp(path) != self._stamps.get(path)]
        except OSError as error:
            raise FileError(f"cannot pickle the session: cannot read {error.filename}: {error.strerror}") from error
        return contents.pop(""), contents, touched


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns
