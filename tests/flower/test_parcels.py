"""Flower's records survive the trip to parcels and back, byte for byte."""

import io

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, MetricRecord, RecordDict
from flwr.common import Parameters, ndarrays_to_parameters
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from safetensors.numpy import load_file

from testbed.flower.model import save, sha256_of
from testbed.flower.parcels import Splitter, join, split
from testbed.flower.private import recorddict_compat

parameters_to_arrayrecord = recorddict_compat.parameters_to_arrayrecord
ARRAYS = arrays.arrays(
    arrays.scalar_dtypes() | arrays.unicode_string_dtypes(),
    arrays.array_shapes(min_dims=0, min_side=0, max_side=3),
)
SCALARS = [st.integers(-(2**63), 2**64 - 1), st.floats(allow_nan=False)]
TEXTS = [st.text(), st.binary(), st.booleans()]


def values(kinds):
    return st.dictionaries(st.text(), st.one_of(*kinds, *map(st.lists, kinds)), max_size=4)


def described(content):
    def fields(value):
        return (
            (value.dtype, value.shape, value.stype, value.data) if type(value) is Array else value
        )

    return repr(
        [
            (name, type(record), [(key, fields(value)) for key, value in record.items()])
            for name, record in content.items()
        ]
    )


@given(st.lists(ARRAYS, max_size=3), values(SCALARS), values(SCALARS + TEXTS))
def test_records_return_exactly(tensors, metrics, config):
    tensors += [tensor.T for tensor in tensors]  # These are stored column by column.
    content = RecordDict(
        {
            "config": ConfigRecord(config),
            "arrays": ArrayRecord(tensors),
            "metrics": MetricRecord(metrics),
            "legacy": parameters_to_arrayrecord(ndarrays_to_parameters(tensors), True),
            "trees": parameters_to_arrayrecord(Parameters([b"{}", b""], "json"), True),
        }
    )
    assert described(join(*split(content))) == described(content)


def test_numpy_floats_count_as_floats():
    content = RecordDict({"metrics": MetricRecord({"loss": np.float64(0.5)})})
    assert join(*split(content))["metrics"]["loss"] == 0.5


@pytest.mark.parametrize("damage", ["pickled", "cut short", "trailing bytes", "bad header"])
def test_what_is_no_plain_array_travels_as_bytes(damage):
    file = io.BytesIO()
    np.save(file, np.array([{}]) if damage == "pickled" else np.arange(4.0))
    data = {
        "cut short": file.getvalue()[:-1],
        "trailing bytes": file.getvalue() + b"more",
        "bad header": file.getvalue().replace(b"shape", b"ships"),
    }.get(damage, file.getvalue())
    content = RecordDict({"arrays": ArrayRecord({"a": Array("", (), "numpy.ndarray", data)})})
    description, records = split(content)
    assert records["arrays"]["a"].tobytes() == data
    assert join(description, records)["arrays"]["a"].data == data


def test_recipients_of_the_same_bytes_share_one_view():
    parameters, splitter = ndarrays_to_parameters([np.ones(5)]), Splitter()
    first, second = (
        splitter.split(RecordDict({"m": parameters_to_arrayrecord(parameters, True)}))[1]["m"]["0"]
        for _ in range(2)
    )
    assert first is second
    assert np.shares_memory(first, np.frombuffer(parameters.tensors[0], np.uint8))


def test_the_hash_tells_names_types_shapes_and_values_apart():
    zeros = np.zeros(4, np.float32)
    models = [
        {"a": zeros},
        {"b": zeros},
        {"a": zeros.view(np.int32)},
        {"a": zeros.reshape(2, 2)},
        {"a": -zeros},
    ]
    assert len({sha256_of(model) for model in models}) == len(models)


def test_the_saved_model_has_the_hash_that_is_reported(tmp_path):
    tensors = {
        "counter": np.array(2**53 + 1),
        "mask": np.array([True, False]),
        "empty": np.zeros((0, 3), np.float32),
        "transposed": np.arange(6.0).reshape(2, 3).T,
    }
    model = ArrayRecord({name: Array(tensor) for name, tensor in tensors.items()})
    reported = save(model, tmp_path / "model.safetensors")
    assert reported == sha256_of(load_file(tmp_path / "model.safetensors")) == sha256_of(tensors)
