"""Reading and writing the files that `testbed codec` takes: arrays, and streams."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from testbed.codec.base import Array, Arrays
from testbed.core.errors import InputError

SUFFIXES = (".safetensors", ".npz")
Metadata = dict[str, str]
_FAULTS = (
    *(SafetensorError, zipfile.BadZipFile, zlib.error, EOFError, MemoryError),
    *(ValueError, TypeError, AttributeError, NotImplementedError),
)


def holds_arrays(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def check_suffix(path: Path) -> None:
    if not holds_arrays(path):
        raise InputError(f"{path}: the name must end in {' or '.join(SUFFIXES)}.")


def read_arrays(path: Path) -> tuple[dict[str, Array], Metadata]:
    check_suffix(path)
    with _blaming(path, f"it cannot be read as a {path.suffix} file"), path.open("rb") as file:
        if path.suffix.lower() == ".npz":
            with zipfile.ZipFile(file) as archive:
                return {
                    name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name))
                    for name in archive.namelist()
                }, {}
        with safe_open(path, "numpy") as tensors:
            if any(tensors.get_slice(name).get_dtype() == "BF16" for name in tensors.offset_keys()):
                import ml_dtypes  # noqa: F401 (it is slow to load, and teaches NumPy bfloat16)
            arrays = {name: tensors.get_tensor(name) for name in tensors.offset_keys()}
            return arrays, tensors.metadata() or {}


def write_arrays(path: Path, arrays: Arrays, metadata: Metadata) -> None:
    with _replacing(path) as draft:
        if path.suffix.lower() != ".npz":
            save_file(dict(arrays), draft, metadata or None)
            return
        # np.savez takes names as keywords, and so cannot store an array called "file".
        with zipfile.ZipFile(draft, "w") as archive:
            for name, array in arrays.items():
                if array.dtype.type.__module__ == "ml_dtypes":
                    raise TypeError(f"'{name}' is {array.dtype}, which needs .safetensors")
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)


def read_stream(path: Path) -> bytes:
    with _blaming(path, "it cannot be read"):
        return path.read_bytes()


def write_stream(path: Path, data: bytes) -> None:
    with _replacing(path) as draft:
        draft.write_bytes(data)


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """A file that takes the place of `path` only once it is whole."""
    draft = path.parent / f".{path.name}.new"
    with _blaming(path, "it cannot be written"):
        draft.touch()
        try:
            yield draft
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def _blaming(path: Path, trouble: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}.") from error
    except _FAULTS as error:
        raise InputError(f"{path}: {trouble}: {error}") from error
