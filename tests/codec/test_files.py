import json
import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

import testbed
from testbed.cli import codec as command
from testbed.codec import api, files
from testbed.codec.base import Context
from testbed.codec.measure import relative_error
from tests.codec.updates import codec, digest, low_rank, noise, update
from tests.support import ROOT, call_testbed

STORED = Path(__file__).with_name("streams")


def test_the_command_round_trips_a_safetensors_file(tmp_path):
    arrays = update() | {"half": noise(0, 9).astype(ml_dtypes.bfloat16), "count": np.array(7)}
    source, stream, restored = (tmp_path / n for n in ("a.safetensors", "a.nnc", "b.safetensors"))
    save_file(arrays, source, {"format": "pt"})
    encoded = call_testbed("codec", "encode", source, stream, "--set", "error=10%")
    assert f"{stream.stat().st_size:,} bytes" in encoded.stdout, encoded.stderr
    assert call_testbed("codec", "decode", stream, restored).returncode == 0
    decoded, _ = files.read_arrays(restored)
    assert {k: (a.dtype, a.shape) for k, a in decoded.items()} == {
        k: (a.dtype, a.shape) for k, a in arrays.items()
    }
    assert decoded["count"] == 7 and 0.01 < relative_error(arrays, decoded) <= 0.1
    with safe_open(restored, "numpy") as file:
        assert file.metadata() == {"format": "pt"}

    stream.write_bytes(stream.read_bytes()[:-1])
    before = restored.read_bytes()
    refused = call_testbed("codec", "decode", stream, restored)
    assert refused.returncode == 2 and "cut short" in refused.stderr and "a.nnc" in refused.stderr
    assert restored.read_bytes() == before


@pytest.mark.parametrize("name", ["nnc", "stc", "none"])
def test_npz_keeps_its_order_and_needs_no_options_to_decode(tmp_path, name):
    arrays = update() | {"file": np.arange(3), "a/b.npy": np.asfortranarray(noise(0, 4, 5))}
    files.write_arrays(tmp_path / "a.NPZ", arrays, {})
    command.encode(tmp_path / "a.NPZ", tmp_path / "s", [f"codec={name}"])
    command.decode(tmp_path / "s", tmp_path / "b.npz")
    with np.load(tmp_path / "b.npz") as restored:
        assert list(restored) == list(arrays) and restored["file"].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("source", "target", "sets", "message"),
    [
        ("a.npz", "s", ["eror=0.1"], "eror: unknown key. Did you mean 'error'"),
        ("a.npz", "s", ["error=10"], "error: a bare 10 is ambiguous"),
        ("a.npz", "s", ["error=0.1", "qp=-30"], "both set the step"),
        ("a.npz", "s", ["name=ncc"], "Did you mean 'nnc'"),
        ("a.npz", "a.npz", [], "would replace these arrays"),
        ("a.npz", "missing/s", [], "No such file"),
        ("a.npz", "folder", [], "Is a directory"),
        ("missing.npz", "s", [], "No such file"),
        ("a.pt", "s", [], "must end in .safetensors or .npz"),
        ("text.npz", "s", [], "cannot be read as a .npz file"),
        ("text.safetensors", "s", [], "cannot be read as a .safetensors file"),
        ("objects.npz", "s", [], "Object arrays"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(tmp_path, source, target, sets, message):
    np.savez(tmp_path / "a.npz", **update())
    np.savez(tmp_path / "objects.npz", a=np.array([{}]))
    (tmp_path / "folder").mkdir()
    for suffix in files.SUFFIXES:
        (tmp_path / f"text{suffix}").write_text("version https://git-lfs.github.com/spec/v1")
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(testbed.InputError, match=message):
        command.encode(tmp_path / source, tmp_path / target, sets)
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_type_that_the_file_cannot_hold_is_named(tmp_path):
    (tmp_path / "s").write_bytes(testbed.encode({"w": noise(0, 4).astype(ml_dtypes.bfloat16)}))
    with pytest.raises(testbed.InputError, match="'w' is bfloat16"):
        command.decode(tmp_path / "s", tmp_path / "a.npz")
    assert [path.name for path in tmp_path.iterdir()] == ["s"]


def test_the_api_gives_arrays_of_its_own():
    arrays = update() | {"mask": np.random.default_rng(0).integers(0, 2**62, 1000)}
    context = Context(base=update(1))
    data = bytearray(testbed.encode(arrays, error=0.02, context=context))
    decoded = testbed.decode(data, context=context)
    assert not any(np.shares_memory(array, data) for array in decoded.values())
    assert relative_error(arrays, decoded) <= 0.02
    assert all(array.flags.writeable and array.flags.aligned for array in decoded.values())
    with pytest.raises(testbed.InputError, match="mapping"):
        testbed.encode(list(arrays.values()))


def test_a_stream_cannot_make_the_decoder_run_code(tmp_path):
    plugin = tmp_path / "mine.py"
    plugin.write_text("from testbed.codec.plain import HalfPrecision as Mine\n")
    data = testbed.encode(update(), f"{plugin}:Mine")
    with pytest.raises(testbed.InputError, match="not installed"):
        testbed.decode(data)
    assert relative_error(update(), testbed.decode(data, f"{plugin}:Mine")) < 1e-6


@pytest.mark.parametrize("file", sorted(STORED.glob("*.stream")), ids=lambda file: file.stem)
def test_streams_of_earlier_releases_decode_to_the_same_bits(file):
    """Never change these files. A new format gets a new version, and new files beside them."""
    expected = json.loads((STORED / "digests.json").read_text())[file.stem]
    context = None
    if "history" in file.stem:
        earlier = testbed.decode((STORED / "1-nnc.stream").read_bytes())
        context = Context(base=earlier, history=[earlier])
    if "eden" in file.stem:
        context = Context(seed=7)
    assert digest(testbed.decode(file.read_bytes(), context=context)) == expected


DECODE_ELSEWHERE = """
import sys, numba.core.event
from tests.codec.updates import codec, digest, update
import testbed
from testbed.codec.base import Context

with numba.core.event.install_recorder("numba:compile") as compiled:
    codec().warm_up()
print(len(compiled.buffer), "scipy.linalg" in sys.modules)
with numba.core.event.install_recorder("numba:compiler_lock") as loaded:
    print(digest(testbed.decode(open(sys.argv[1], "rb").read())))
    for options in [{}, {"qp": -30, "sparsity": 0.5, "hdsp": True}, {"ratio": 0.1}]:
        for kind in ("model", "difference", "transient"):
            context = Context(kind, update(1), [update(2)])
            testbed.decode(testbed.encode(update(), context=context, **options), context=context)
print(len(loaded.buffer))
"""


@pytest.mark.parametrize(
    "machine", [{"OMP_NUM_THREADS": "4"}, {"OMP_NUM_THREADS": "1", "OPENBLAS_CORETYPE": "Nehalem"}]
)
def test_another_process_loads_the_cache_and_rebuilds_the_same_bits(tmp_path, machine):
    codec().warm_up()
    packed = api.pack(update() | {"large": low_rank(0, 300, 500, rank=40)}, {"error": 0.002})
    (tmp_path / "s").write_bytes(packed.to_bytes())
    done = subprocess.run(
        [sys.executable, "-c", DECODE_ELSEWHERE, tmp_path / "s"],
        env=os.environ | machine | {"OPENBLAS_NUM_THREADS": machine["OMP_NUM_THREADS"]},
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    # Nothing is compiled, SciPy is not waited for, and nothing is loaded after the warm-up.
    assert done.stdout.split() == ["0", "False", digest(packed.decoded), "0"], done.stderr
