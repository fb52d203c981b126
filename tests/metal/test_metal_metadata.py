"""The tables of src/device/metal/api.h against PyObjC's metadata, which is generated from Apple's headers."""

import re
import sys
import zipfile
from collections import defaultdict
from pathlib import Path
from unittest import mock

import pytest

pytestmark = pytest.mark.metal

ROOT = Path(__file__).resolve().parents[2]
API = re.sub(r'"\s+"', "", (ROOT / "src/device/metal/api.h").read_text().replace("\\\n", ""))
MESSAGES = {selector: re.split(r",\s*", types) for selector, types in re.findall(r'X\(\w+, "(.*?)",\s*(.*?)\)', API)}
ENUMS = {name: int(value) for name, value in re.findall(r"(MTL\w+) = (\d+)", API)}

# The Objective-C encodings that each C type may stand for.
ENCODINGS = {
    "void": "v",
    "bool": "Z",
    "uint8_t": "z",
    "int64_t": "q",
    "uint64_t": "Q",
    "double": "d",
    "Id": "@",
    "Id *": r"\^@",
    "const Id *": r"\^@",
    "void *": r"\^v",
    "const void *": r"\^v",
    "const char *": r"\^t",
    "Range": "{_NSRange=QQ}",
    "Triple": "{MTL(Size|Origin)=QQQ}",
}

# PyObjC records all methods of protocols, which is most of Metal, but leaves plain methods of classes to the runtime.
# A setter of those is checked against the getter of its name. These have not even that.
UNRECORDED = {"new", "description", "objectAtIndex:", "localizedDescription", "domain", "code", "userInfo"}
UNRECORDED |= {"setLanguageVersion:", "setComputeFunction:"}

# The metadata merges methods of one name. MTLIOCommandBuffer's `status` is signed, and its entry is the one that stays.
MERGED = {"status": ["int64_t"]}


@pytest.fixture(scope="module")
def metadata():
    """The names that Metal's metadata defines, with the entries of both frameworks for each selector in "methods"."""
    methods = defaultdict(list)
    objc = mock.MagicMock(registerMetaDataForSelector=lambda _, name, entry: methods[name.decode()].append(entry))
    for package, framework in ("cocoa", "Foundation"), ("metal", "Metal"):
        (wheel,) = (ROOT / ".deps/metal").glob(f"pyobjc_framework_{package}-*.whl")
        names = {}
        with mock.patch.dict(sys.modules, objc=objc):
            exec(zipfile.ZipFile(wheel).read(f"{framework}/_metadata.py"), names)
    return names | {"methods": methods}


def agrees(selector, types, entry):
    recorded = {0: entry.get("retval", {})} | {place - 1: part for place, part in entry.get("arguments", {}).items()}
    for place, part in recorded.items():
        encoding = part.get("type", b"")
        encoding = encoding if isinstance(encoding, str) else encoding.decode()
        if encoding and not re.fullmatch(ENCODINGS[types[place]], encoding):
            return False
    return recorded[0].get("already_retained", False) == selector.startswith("new")


def test_the_tables_were_read_whole():
    sources = "".join(path.read_text() for path in (ROOT / "src/device/metal").glob("*.c"))
    names = set(re.findall(r'X\((\w+), "', API))
    assert len(names) == len(MESSAGES)
    assert set(re.findall(r"(?=SEND\((?:[^(),]|\([^()]*\))+,\s*(\w+))", sources)) == names
    assert set(re.findall(r"(?<![.\w])MTL\w+", sources)) == set(ENUMS)


@pytest.mark.parametrize("selector", MESSAGES)
def test_a_message_has_apples_signature(metadata, selector):
    types = MERGED.get(selector, MESSAGES[selector])
    assert len(types) == 1 + selector.count(":")
    entries = metadata["methods"][selector]
    if not entries and (setter := re.fullmatch(r"set(\w)(\w+):", selector)):
        assert types[0] == "void"
        entries, types = metadata["methods"][setter[1].lower() + setter[2]], types[1:]
    assert bool(entries) != (selector in UNRECORDED)
    assert all(agrees(selector, types, entry) for entry in entries)


def test_a_wrong_signature_is_noticed(metadata):
    (entry,) = metadata["methods"]["setTexture:atIndex:"]
    assert not agrees("setTexture:atIndex:", ["void", "uint64_t", "Id"], entry)


def test_enums_have_apples_values(metadata):
    recorded = dict(re.findall(r"(\w+)@([^$]+)", metadata["enums"]))
    assert {name: int(recorded[name]) for name in ENUMS} == ENUMS


def test_the_list_of_devices_is_the_callers_to_release(metadata):
    signature, _, details = metadata["functions"]["MTLCopyAllDevices"]
    assert signature == b"@"
    assert details["retval"]["already_retained"]
