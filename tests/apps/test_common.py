import functools
import hashlib
import http.server
import importlib
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from flwr.cli.config_utils import load_and_validate
from hypothesis import given
from hypothesis import strategies as st

import testbed.apps
from testbed.apps.common.devices import choose_device
from testbed.apps.common.errors import AppInputError
from testbed.apps.common.files import PublicFile, cached
from testbed.apps.common.partitions import deal
from testbed.apps.common.training import shuffled_batches
from tests.apps.local_grid import defaults, settings_of

APPS = ["payload", "digits", "cifar", "split", "v2x"]
LABELS = np.repeat(np.arange(10, dtype=np.uint8), 40)


@pytest.mark.parametrize("app", APPS)
def test_stock_flower_accepts_the_app_and_every_default_is_checked(app):
    project = Path(testbed.apps.__file__).with_name(app) / "pyproject.toml"
    assert load_and_validate(project, check_module=False)[0]["project"]["name"] == app
    assert settings_of(app).model_dump(by_alias=True) == defaults(app)
    assert importlib.import_module(f"testbed.apps.{app}.app").server


@pytest.mark.parametrize(
    ("app", "config", "message"),
    [
        ("digits", {"dataset": "mnsit"}, "config.dataset: .*'mnist'.*got 'mnsit'"),
        ("digits", {"fraction-train": 30}, "config.fraction-train: .*less than or equal to 1"),
        ("payload", {"bytes": -5}, "config.bytes"),
        ("cifar", {"device": "gpu"}, "config.device: .*auto, cpu, cuda or cuda:N"),
        ("v2x", {"size": 3}, "config.size: .*0, 1 or 2"),
        ("v2x", {"only": "operator"}, "config.only: .*COLUMN=VALUE"),
        ("v2x", {"dataset": "own"}, "needs both `table` and `description`"),
    ],
)
def test_bad_config_names_the_key(app, config, message):
    with pytest.raises(AppInputError, match=message):
        settings_of(app, config)


@given(st.integers(1, 128), st.sampled_from([None, 0.001, 0.1, 10]), st.integers(0, 99))
def test_every_example_goes_to_one_client_and_every_client_gets_some(clients, alpha, seed):
    shares = deal(LABELS, clients, seed, alpha)
    assert len(shares) == clients
    assert min(map(len, shares)) >= 1
    assert sorted(np.concatenate(shares)) == list(range(len(LABELS)))


def test_a_small_alpha_gives_clients_few_classes():
    def classes(alpha):
        return np.mean([len(set(LABELS[share])) for share in deal(LABELS, 8, 0, alpha)])

    assert classes(0.05) < 5 < 9 < classes(None)


def test_an_epoch_shows_each_example_once_and_may_be_cut():
    batches = list(shuffled_batches(65, 32, 1.5))
    assert [len(batch) for batch in batches] == [22, 22, 21, 22, 22]
    assert sorted(np.concatenate(batches[:3])) == list(range(65))


@pytest.mark.parametrize(
    ("gpus", "wanted", "node", "chosen"),
    [
        (0, "auto", 3, "cpu"),
        (2, "cpu", 0, "cpu"),
        (2, "auto", 3, "cuda:1"),
        (2, "cuda", 4, "cuda:0"),
        (2, "cuda:1", 0, "cuda:1"),
        (0, "cuda", 0, None),
        (2, "cuda:2", 0, None),
    ],
)
def test_the_choice_of_device(monkeypatch, gpus, wanted, node, chosen):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    if chosen:
        assert choose_device(wanted, node) == torch.device(chosen)
    else:
        with pytest.raises(AppInputError, match=f"not among the {gpus} GPUs"):
            choose_device(wanted, node)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A file on a loopback server, and an empty data folder."""
    monkeypatch.setenv("TESTBED_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "set.bin").write_bytes(b"published")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}/set.bin"
        yield PublicFile("set/set.bin", url, f"sha256:{hashlib.sha256(b'published').hexdigest()}")
        server.shutdown()


def test_a_download_is_kept(mirror, tmp_path):
    assert mirror.read() == b"published"
    (tmp_path / "set.bin").unlink()
    assert mirror.read() == b"published"


@pytest.mark.parametrize("spoil", [Path.unlink, lambda file: file.write_bytes(b"altered")])
def test_a_failed_download_says_where_to_get_it_and_where_to_put_it(mirror, tmp_path, spoil):
    spoil(tmp_path / "set.bin")
    with pytest.raises(AppInputError) as raised:
        mirror.read()
    assert f"Get it from {mirror.url}" in str(raised.value)
    assert f"{tmp_path}/data/set/set.bin is missing" in str(raised.value)
    assert not list((tmp_path / "data").rglob("*.bin"))


def test_a_damaged_copy_is_named_and_left_alone(mirror):
    mirror.fetch().write_bytes(b"mine")
    with pytest.raises(AppInputError, match="is damaged"):
        mirror.read()
    assert mirror.fetch().read_bytes() == b"mine"


def test_unpacked_data_is_shared_and_repaired_if_cut(tmp_path):
    unpacked = []

    def unpack():
        unpacked.append(1)
        return LABELS

    assert (cached("labels", unpack) == cached("labels", unpack)).all()
    assert len(unpacked) == 1
    [file] = (tmp_path / "cache").rglob("*.npy")
    file.write_bytes(file.read_bytes()[:-1])
    assert (cached("labels", unpack) == LABELS).all()
