"""The files that `ingot run` reads, against NumPy and Pillow."""

import io
import struct
import zlib

import numpy as np
import onnx
import pytest
from PIL import Image, ImageOps

import tiny

RANDOM = np.random.default_rng(0)
RGB = Image.fromarray(RANDOM.integers(0, 256, (21, 34, 3), np.uint8))
ANY_PICTURE = "float[1, 3, h, w]"


@pytest.fixture
def echo(cli, tmp_path):
    """What a model that returns its input receives from a file; or the message, when `status` is given."""

    def run(port, content, *options, status=0):
        (tmp_path / "input").write_bytes(content)
        model = tiny.save(tmp_path, tiny.identity(port))
        result = cli("run", model, "--input", tmp_path / "input", "--output-dir", tmp_path, *options, status=status)
        return result.stderr if status else np.load(tmp_path / "y.npy")

    return run


def npy(array, version=None):
    np.lib.format.write_array(file := io.BytesIO(), array, version)
    return file.getvalue()


def encode(picture, kind, **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def planes(picture):
    return np.asarray(picture.convert("RGB")).transpose(2, 0, 1)[None] / 255


def png(width, height, depth, colour, rows, interlace=0):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlace)
    pixels = b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(pixels) + chunk(b"IEND")


@pytest.mark.parametrize(
    ("name", "dtype", "order", "version"),
    [
        ("float", "<f4", "C", (1, 0)),
        ("float", "<f4", "F", (2, 0)),
        ("float", ">f4", "C", (3, 0)),
        ("int64", ">i8", "F", None),
        ("float16", ">f2", "F", None),
        ("uint8", "u1", "F", None),
        ("bool", "?", "C", None),
    ],
)
def test_npy(echo, name, dtype, order, version):
    array = np.asarray(RANDOM.integers(0, 5, (2, 3, 5)), dtype, order=order)
    result = echo(f"{name}[a, b, c]", npy(array, version))
    assert result.dtype == array.dtype.newbyteorder("=")
    np.testing.assert_array_equal(result, array)


@pytest.mark.parametrize(("port", "shape"), [("float", ()), ("float[n]", (1,)), ("float[a, b]", (3, 0))])
def test_scalar_and_empty(echo, port, shape):
    array = np.full(shape, 2.5, np.float32)
    np.testing.assert_array_equal(echo(port, npy(array)), array, strict=True)


def test_float32_stands_in_for_a_type_that_numpy_lacks(echo):
    array = np.array([1.5, -384, 1.001], np.float32)
    np.testing.assert_array_equal(echo("bfloat16[3]", npy(array)), np.float32([1.5, -384, 1]), strict=True)


def test_onnx_tensor(echo):
    array = np.arange(6).reshape(2, 3)
    np.testing.assert_array_equal(echo("int64[2, 3]", onnx.numpy_helper.from_array(array).SerializeToString()), array)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (npy(np.zeros(9, np.float32))[:-1], "truncated"),
        (npy(np.zeros(9, np.float32))[:30], "truncated"),
        (npy(np.zeros(9, np.complex64)), "not plain real numbers"),
        (npy(np.zeros(9, "f4,f4")), "not plain real numbers"),
        (npy(np.zeros([1] * 13, np.float32)), "too many dimensions"),
        (npy(np.zeros((1, 3, 2, 2))), "float64"),
        (b"GIF89a and so on", "not a .npy, PNG or JPEG file"),
        (encode(RGB, "PNG")[:-200], "truncated"),
        (encode(RGB, "JPEG")[:-200], "Premature end"),
        (png(100000, 100000, 8, 2, []), "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_file(echo, content, cause):
    assert cause in echo(ANY_PICTURE, content, status=1)


@pytest.mark.parametrize(
    ("mode", "kind", "options"),
    [
        *[(mode, "PNG", {}) for mode in ("RGB", "L", "1", "P", "LA", "RGBA")],
        ("P", "PNG", {"transparency": 3}),
        ("RGB", "JPEG", {}),
        ("RGB", "JPEG", {"progressive": True}),
        ("L", "JPEG", {}),
        ("CMYK", "JPEG", {}),
    ],
)
def test_picture(echo, mode, kind, options):
    picture = RGB.convert(mode)
    if mode.endswith("A"):
        picture.putalpha(RGB.getchannel("G"))
    content = encode(picture, kind, **options)
    expected = planes(Image.open(io.BytesIO(content)))
    np.testing.assert_allclose(echo(ANY_PICTURE, content), expected, atol=1e-6 if kind == "PNG" else 1 / 255)


@pytest.mark.parametrize(("colour", "channels"), [(0, 1), (2, 3), (6, 4)])
def test_sixteen_bits(echo, colour, channels):
    pixels = RANDOM.integers(0, 65536, (5, 7, channels)).astype(">u2")
    result = echo(f"float[1, h, w, {channels}]", png(7, 5, 16, colour, pixels))
    np.testing.assert_allclose(result[0], pixels / 65535, atol=1e-6)


def test_interlaced(echo):
    pixels = np.asarray(RGB)
    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
    rows = [row for y, x, down, across in passes for row in pixels[y::down, x::across]]
    np.testing.assert_allclose(echo(ANY_PICTURE, png(*RGB.size, 8, 2, rows, interlace=1)), planes(RGB), atol=1e-6)


@pytest.mark.parametrize(("kind", "orientation"), [*(("JPEG", n) for n in range(1, 9)), ("PNG", 6)])
def test_exif_orientation(echo, kind, orientation):
    exif = Image.Exif()
    exif.endian = "<>"[orientation % 2]
    exif[0x112] = orientation
    content = encode(RGB, kind, exif=exif)
    expected = planes(ImageOps.exif_transpose(Image.open(io.BytesIO(content))))
    np.testing.assert_allclose(echo(ANY_PICTURE, content), expected, atol=1 / 255)


@pytest.mark.parametrize(
    ("port", "options", "size", "box"),
    [
        ("float[n, 3, 8, 11]", [], (11, 8), None),
        (ANY_PICTURE, ["--resize", "50x40"], (50, 40), None),
        (ANY_PICTURE, ["--resize", "6", "--crop", "0.5"], (6, 6), (11.75, 5.25, 22.25, 15.75)),
    ],
)
def test_resize(echo, port, options, size, box):
    expected = [band.convert("F").resize(size, Image.Resampling.BILINEAR, box) for band in RGB.split()]
    np.testing.assert_allclose(echo(port, encode(RGB, "PNG"), *options)[0], np.array(expected) / 255, atol=1e-5)


def test_mean_deviation_and_channel_order(echo):
    result = echo("float16[h, w, 3]", encode(RGB, "PNG"), "--mean", "0.1,0.2,0.3", "--std", "0.5", "--bgr")
    np.testing.assert_allclose(result, (np.asarray(RGB)[..., ::-1] / 255 - [0.1, 0.2, 0.3]) / 0.5, atol=1e-3)


def test_bytes_keep_their_range(echo):
    np.testing.assert_array_equal(echo("uint8[1, h, w, 3]", encode(RGB, "PNG"))[0], np.asarray(RGB), strict=True)


def test_grey_model(echo):
    result = echo("float[1, 1, h, w]", encode(RGB, "PNG"))
    np.testing.assert_allclose(result[0, 0], np.asarray(RGB.convert("F")) / 255, atol=1e-5)


def test_picture_for_another_kind_of_input(echo):
    assert "not one picture's" in echo("float[1, 7, 8, 9]", encode(RGB, "PNG"), status=1)
