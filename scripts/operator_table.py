"""Rewrites the list of operators in docs/operators.md from the tables in src/onnx."""

import re
import textwrap
from pathlib import Path

import onnx

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/operators.md"
START, END = "<!-- Written by scripts/operator_table.py. -->\n", "<!-- End of the written part. -->\n"
PREFIXES = {"MICROSOFT ": "com.microsoft:", "ML ": "ai.onnx.ml:"}  # The domains that have a column.


def families() -> dict[str, list[str]]:
    """The names in each file's table, as "domain:name" outside the default domain."""
    found = {}
    for path in sorted((ROOT / "src/onnx").glob("*.c")):
        if table := re.search(r"Operator \w+_operators\[\] = \{(.*?)\};", path.read_text(), re.DOTALL):
            rows = re.findall(r'\{(MICROSOFT |ML )?"([^"]+)"', table[1])
            found[path.stem] = [PREFIXES.get(macro, "") + name for macro, name in rows]
    return found


def missing() -> list[str]:
    """The operators of the default domain that no table has."""
    present = {name for names in families().values() for name in names}
    return sorted({schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain} - present)


def page() -> str:
    lines = ["| Family | Default domain | `com.microsoft` | `ai.onnx.ml` |", "|---|---|---|---|"]
    for family, names in families().items():
        prefixes = tuple(PREFIXES.values())
        columns = [[re.sub(r"(.*):(.*)", r"\2 (`\1`)", name) for name in names if not name.startswith(prefixes)]]
        columns += [[name.removeprefix(prefix) for name in names if name.startswith(prefix)] for prefix in prefixes]
        lines.append(f"| [{family}](../src/onnx/{family}.c) | {' | '.join(', '.join(one) for one in columns)} |")
    lines += ["", textwrap.fill(f"Not supported in the default domain: {', '.join(missing())}.", 120), ""]
    text = PAGE.read_text()
    return text[: text.index(START)] + START + "\n".join(lines) + text[text.index(END) :]


if __name__ == "__main__":
    PAGE.write_text(page())
