"""The global model, as far as the server's strategy or messages show it."""

import hashlib
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord
from safetensors.numpy import save_file

from testbed.codec.layout import raw_bytes
from testbed.flower.parcels import Arrays, values_of

MODEL_FORMAT = "1"


def array_with_nan(model: ArrayRecord) -> str | None:
    """The name of the first array that holds NaN."""
    for name, values in values_of(model).items():
        if values.dtype.kind == "f" and values.size and np.isnan(values.min()):
            return name
    return None


def sha256_of(arrays: Arrays) -> str:
    """Covers names, types, shapes and values, in the order of the names."""
    digest = hashlib.sha256()
    for name, values in sorted(arrays.items()):
        digest.update(repr((name, values.dtype.str, values.shape)).encode())
        digest.update(raw_bytes(values))
    return digest.hexdigest()


def save(model: ArrayRecord, file: Path) -> str:
    """Returns the model's hash."""
    arrays = values_of(model)
    unfinished = file.with_suffix(".part")
    try:
        save_file(arrays, unfinished, metadata={"testbed_format": MODEL_FORMAT})
        sha256 = sha256_of(arrays)
        unfinished.replace(file)
    finally:
        unfinished.unlink(missing_ok=True)
    return sha256
