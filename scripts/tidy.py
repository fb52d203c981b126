"""Runs clang-tidy on every C file that a build compiles, but for the generated ones.

Usage: tidy.py BUILD JOBS [NAME OF THE ONLY FOLDERS TO CHECK]
"""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

build = Path(sys.argv[1]).resolve()


def check(file: Path) -> bool:
    result = subprocess.run(["clang-tidy", "--quiet", "-p", build, file], capture_output=True, text=True)
    if result.returncode:
        print(result.stdout or result.stderr)
    return not result.returncode


files = {Path(entry["file"]).resolve() for entry in json.loads((build / "compile_commands.json").read_text())}
files = {file for file in files if sys.argv[3:] in ([], [file.parent.name])}
with ThreadPoolExecutor(int(sys.argv[2])) as pool:
    passed = list(pool.map(check, sorted(file for file in files if file.suffix == ".c" and build not in file.parents)))
print(f"clang-tidy: {sum(passed)} of {len(passed)} files are clean")
sys.exit(not all(passed))
