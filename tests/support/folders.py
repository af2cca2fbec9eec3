"""Image files and folders to test with, and ways to run the command line on them."""

import io
import os
import socket
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import dali_norm.pipelines as dp
import numpy as np
import tifffile
from dali_norm.pipelines.cli import app
from PIL import Image
from typer.testing import CliRunner

ROOT = Path(__file__).parents[2]
PHOTOS = ROOT / "samples" / "photos"


def photo(width=48, height=36):
    with Image.open(PHOTOS / "coffee.png") as image:
        return image.convert("RGB").resize((width, height))


def encoded(image, format="PNG", **options):
    buffer = io.BytesIO()
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(buffer, format, **options)
    return buffer.getvalue()


def png(width, height, bits, color_type, rows):
    """Pillow cannot write 16-bit colour, or a header that lies."""

    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = struct.pack(">IIBBBBB", width, height, bits, color_type, 0, 0, 0)
    data = zlib.compress(b"".join(b"\0" + row for row in rows))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", data) + chunk(b"IEND", b"")
    )


def deep_png(pixels):
    height, width, channels = pixels.shape
    rows = [row.astype(">u2").tobytes() for row in pixels]
    return png(width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels], rows)


def write(root, files):
    """Writes {relative path: bytes} and returns the root."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def class_folders(root, count):
    """Small noisy images of several sizes, in three classes."""
    rng = np.random.default_rng(count)
    images = [rng.integers(10 * i % 200, 256, (20 + i, 30 - i % 7, 3), "u1") for i in range(count)]
    return write(root, {f"{'abc'[i % 3]}/{i:03}.png": encoded(x) for i, x in enumerate(images)})


def cli(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def assert_refused(result, *fragments):
    assert result.exit_code == 2, result.output
    assert result.stdout == ""
    (line,) = (line for line in result.stderr.splitlines() if not line.startswith("Skipped "))
    assert line.startswith("Error: ")
    assert all(fragment in line for fragment in fragments), line


def environment():
    """For a new interpreter, in any folder."""
    search_path = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    absolute = os.pathsep.join(os.path.abspath(path) for path in search_path if path)
    return os.environ | {"PYTHONPATH": absolute, "GLOO_SOCKET_IFNAME": "lo"}


def python(*arguments, cwd=ROOT, **variables):
    """Runs a new interpreter, and returns its standard output."""
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=environment() | variables,
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def two_ranks(*arguments, **variables):
    """Runs under torchrun, on a free loopback port."""
    rendezvous = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
    return python(
        "-m", "torch.distributed.run", "--nproc-per-node=2", *rendezvous, *arguments, **variables
    )


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def tiff(pixels, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, pixels, **options)
    return buffer.getvalue()


def noise(*shape, dtype=np.uint8, seed=0):
    """Over the type's whole range, if it is an integer."""
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        return rng.normal(100, 30, shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def names(source):
    return [source.relative_path(file) for file in source.files]


def reasons(source):
    return {source.relative_path(file.path): file.reason for file in source.skipped}


def decoded(source, device=None):
    """Each file's values, by its name."""
    stage = {"images": dp.Decode, "bands": dp.DecodeBands, "arrays": dp.DecodeArray}[source.kind]
    outputs = dp.Recipe(stage()).run(source, device=device)
    return {source.relative_path(path): values for path, values in outputs}


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)
