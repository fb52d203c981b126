"""The build backend: scikit-build-core, with the native dependencies provided first and bundled afterwards.

The setting `target`, as in `pip wheel -C target=windows .`, builds for another system, after cross-setup.sh.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import build_sdist, get_requires_for_build_sdist

import licences

__all__ = ["build_sdist", "build_wheel", "get_requires_for_build_sdist", "get_requires_for_build_wheel"]

DEPENDENCIES = Path(".deps").resolve()
NATIVE = DEPENDENCIES / "native"
CROSS_PLATFORMS = {"windows": "win_amd64", "arm64": "linux_aarch64"}
TRIPLET = "x64-windows-static-md"


def split_target(config_settings: Any) -> tuple[str | None, dict[str, Any]]:
    settings = dict(config_settings or {})
    target = settings.pop("target", None)
    if target is not None and target not in CROSS_PLATFORMS:
        raise SystemExit(f"there is no target {target!r}; there are {' and '.join(CROSS_PLATFORMS)}")
    return target, settings


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    return list(build.get_requires_for_build_wheel(split_target(config_settings)[1]))


def provide_dependencies(target: str | None) -> dict[str, str]:
    """Gives the settings with which the build finds them."""
    if sys.platform == "win32":
        if "VCPKG_ROOT" not in os.environ:
            raise SystemExit("On Windows the dependencies come from vcpkg: set VCPKG_ROOT to a clone of it.")
        return {
            "cmake.toolchain-file": Path(os.environ["VCPKG_ROOT"], "scripts/buildsystems/vcpkg.cmake").as_posix(),
            "cmake.define.VCPKG_INSTALLED_DIR": (DEPENDENCIES / "vcpkg").as_posix(),
            "cmake.define.VCPKG_TARGET_TRIPLET": TRIPLET,
            "cmake.define.VCPKG_HOST_TRIPLET": TRIPLET,
        }
    subprocess.run(["bash", "scripts/setup.sh", "build"], check=True)
    for variable, folder in ("PATH", NATIVE / "bin"), ("CMAKE_PREFIX_PATH", NATIVE):
        os.environ[variable] = os.pathsep.join(filter(None, [os.environ.get(variable), str(folder)]))
    if not target:
        return {}
    return {
        "cmake.toolchain-file": str(Path(f"cmake/toolchains/{target}.cmake").resolve()),
        "cmake.python-hints": "false",
        "wheel.tags": f"cp311-abi3-{CROSS_PLATFORMS[target]}",
    }


def find_licences(target: str | None) -> licences.Licences:
    if target:
        runtime = licences.in_conda(DEPENDENCIES / target / "toolchain")
        linked = {name: paths for name, paths in runtime.items() if name.startswith("mingw-w64")}
        return linked | licences.in_prefix(DEPENDENCIES / target / "prefix")
    if sys.platform == "win32":
        return licences.in_prefix(DEPENDENCIES / "vcpkg" / TRIPLET)
    homebrew = Path(shutil.which("brew") or "/opt/homebrew/bin/brew").parents[1] if sys.platform == "darwin" else None
    return licences.of_native_packages(NATIVE, homebrew)


def add_loader(package: Path) -> None:
    """Machines with a driver often lack the Vulkan loader, as containers do."""
    loader = NATIVE / "lib" / "libvulkan.so.1"
    if loader.exists():
        # It must not look for drivers in this build's folder, which anyone may create again once it is gone.
        folder = bytes(NATIVE / "etc")
        (package / loader.name).write_bytes(loader.read_bytes().replace(folder, b"/etc".ljust(len(folder), b"\0")))


def build_wheel(wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None) -> str:
    target, settings = split_target(config_settings)
    settings = provide_dependencies(target) | settings

    with tempfile.TemporaryDirectory() as temporary:

        def run(*command: str | Path, output: str) -> Path:
            """Runs a tool whose last option names an empty folder, and gives what it leaves there."""
            folder = Path(temporary, output)
            folder.mkdir()
            subprocess.run([sys.executable, "-m", *command, folder], check=True)
            return next(folder.iterdir())

        plain = Path(temporary, build.build_wheel(temporary, settings))
        tree = run("wheel", "unpack", plain, "--dest", output="unpacked")
        if not target:
            add_loader(tree / "ingot")
        licences.copy(find_licences(target), tree / "ingot" / "licenses")
        wheel = run("wheel", "pack", tree, "--dest-dir", output="packed")
        if "-win_" not in wheel.name:  # For Windows the dependencies are linked in.
            bundler = ["delocate.cmd.delocate_wheel"] if sys.platform == "darwin" else ["auditwheel", "repair"]
            wheel = run(*bundler, wheel, "--wheel-dir", output="bundled")
        return Path(shutil.copy(wheel, wheel_directory)).name
