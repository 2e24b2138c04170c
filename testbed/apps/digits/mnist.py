"""MNIST: the subset that ships beside this file, or the full set."""

import gzip
import hashlib
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from testbed.apps.common.files import PublicFile, cached
from testbed.apps.common.images import Images, Part
from testbed.apps.digits.settings import RunConfig

SUBSET = Path(__file__).with_name("mnist_5k.npz")
MIRROR = "https://ossci-datasets.s3.amazonaws.com/mnist/"

# The MD5 of each download, and the SHA-256 of its content, which also holds for a repacked copy.
CHECKSUMS = {
    "train-images-idx3-ubyte.gz": (
        "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    ),
    "train-labels-idx1-ubyte.gz": (
        "d53e105ee54ea40749a09fcbcd1e9432",
        "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
    ),
    "t10k-images-idx3-ubyte.gz": (
        "9fb629c4189551a2d022fa330f9573f3",
        "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    ),
    "t10k-labels-idx1-ubyte.gz": (
        "ec29112dd5afa0611ce80d1b7f02629c",
        "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
    ),
}


def load(settings: RunConfig, part: Part) -> Images:
    if settings.dataset == "mnist-5k":
        with np.load(SUBSET) as subset:
            return Images(subset[f"x_{part}"], subset[f"y_{part}"])
    prefix = "train" if part == "train" else "t10k"
    pixels = cached(f"mnist-{part}", lambda: _unpacked(f"{prefix}-images-idx3-ubyte.gz")[16:])
    labels = _unpacked(f"{prefix}-labels-idx1-ubyte.gz")[8:]
    return Images(pixels.reshape(-1, 28, 28, 1), labels)


def _unpacked(name: str) -> NDArray[np.uint8]:
    """An IDX file's bytes, header and all."""
    md5, sha256 = CHECKSUMS[name]
    file = PublicFile(f"mnist/{name}", MIRROR + name, f"md5:{md5}")
    try:
        content = gzip.decompress(file.fetch().read_bytes())
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise file.damaged() from None
    if hashlib.sha256(content).hexdigest() != sha256:
        raise file.damaged()
    return np.frombuffer(content, np.uint8)
