"""The build backend: scikit-build-core, with the native dependencies provided first and bundled afterwards."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import build_sdist, get_requires_for_build_sdist, get_requires_for_build_wheel

__all__ = ["build_sdist", "build_wheel", "get_requires_for_build_sdist", "get_requires_for_build_wheel"]

NATIVE = Path(".deps/native").resolve()
BUNDLED = {"glslang", "spirv-tools", "protobuf-c", "xxhash", "libpng", "libjpeg-turbo", "libvulkan-loader"}


def add_loader(package: Path) -> None:
    """Machines with a driver often lack the Vulkan loader, as containers do."""
    loader = NATIVE / "lib" / "libvulkan.so.1"
    if loader.exists():
        # It must not look for drivers in this build's folder, which anyone may create again once it is gone.
        folder = bytes(NATIVE / "etc")
        (package / loader.name).write_bytes(loader.read_bytes().replace(folder, b"/etc".ljust(len(folder), b"\0")))


def add_licenses(package: Path) -> None:
    for path in NATIVE.glob("conda-meta/*.json"):
        record = json.loads(path.read_text())
        texts = Path(record.get("extracted_package_dir", ""), "info", "licenses")
        if record["name"] in BUNDLED and texts.is_dir():
            shutil.copytree(texts, package / "licenses" / record["name"])


def build_wheel(wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None) -> str:
    subprocess.run(["bash", "scripts/setup.sh", "build"], check=True)
    for variable, folder in ("PATH", NATIVE / "bin"), ("CMAKE_PREFIX_PATH", NATIVE):
        os.environ[variable] = os.pathsep.join(filter(None, [os.environ.get(variable), str(folder)]))

    with tempfile.TemporaryDirectory() as temporary:

        def run(*command: str | Path, output: str) -> Path:
            """Runs a tool whose last option names an empty folder, and gives what it leaves there."""
            folder = Path(temporary, output)
            folder.mkdir()
            subprocess.run([sys.executable, "-m", *command, folder], check=True)
            return next(folder.iterdir())

        plain = Path(temporary, build.build_wheel(temporary, config_settings))
        tree = run("wheel", "unpack", plain, "--dest", output="unpacked")
        add_loader(tree / "ingot")
        add_licenses(tree / "ingot")
        packed = run("wheel", "pack", tree, "--dest-dir", output="packed")
        bundler = ["delocate.cmd.delocate_wheel"] if sys.platform == "darwin" else ["auditwheel", "repair"]
        return Path(shutil.copy(run(*bundler, packed, "--wheel-dir", output="bundled"), wheel_directory)).name
