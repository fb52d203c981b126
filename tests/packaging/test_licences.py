"""The licences that a wheel carries."""

import json

import licences


def write(path, text="text"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_a_macos_wheel_takes_each_from_conda_or_else_from_homebrew(tmp_path):
    conda, homebrew, out = tmp_path / "conda", tmp_path / "homebrew", tmp_path / "out"
    for name in "glslang", "cmake":
        record = {"name": name, "extracted_package_dir": str(tmp_path / name)}
        write(conda / f"conda-meta/{name}.json", json.dumps(record))
        write(tmp_path / name / "info/licenses/parts/LICENSE")
    for file in "glslang/LICENSE.txt", "spirv-cross/LICENSE", "spirv-cross/README.md", "jpeg-turbo/README.ijg":
        write(homebrew / "opt" / file)

    licences.copy(licences.of_native_packages(conda, homebrew), out)
    copied = {path.relative_to(out).as_posix() for path in out.rglob("*") if path.is_file()}
    assert copied == {"glslang/parts/LICENSE", "spirv-cross/LICENSE", "libjpeg-turbo/README.ijg"}
