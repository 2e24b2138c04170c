import dataclasses
import hashlib
import io
import tarfile

import numpy as np
import pytest
import torch

from testbed.apps.cifar import data
from testbed.apps.cifar.resnet import resnet20
from testbed.apps.common.errors import AppInputError
from testbed.apps.digits import mnist
from tests.apps.local_grid import run_app, settings_of
from tests.support import public_data


def test_the_shipped_digits_are_balanced_and_no_test_image_is_trained_on():
    train, test = (mnist.load(settings_of("digits"), part) for part in ("train", "test"))
    assert np.bincount(train.labels).tolist() == [400] * 10
    assert np.bincount(test.labels).tolist() == [100] * 10
    assert not {image.tobytes() for image in train.pixels} & {i.tobytes() for i in test.pixels}


def test_digits_passes_ninety_percent_in_three_rounds():
    result, _ = run_app("digits", 4, {"num-server-rounds": 3})
    assert result.evaluate_metrics_serverapp[3]["accuracy"] > 0.9


def test_the_server_scores_every_so_many_rounds_and_after_the_last():
    config = {"num-server-rounds": 3, "evaluate-every": 2, "local-epochs": 0.05}
    result, _ = run_app("digits", 2, config)
    assert [at for at, scores in result.evaluate_metrics_serverapp.items() if scores] == [2, 3]


def test_digits_samples_from_many_unequal_clients():
    config = {"partition": "dirichlet", "dirichlet-alpha": 0.05, "num-server-rounds": 1}
    config |= {"fraction-train": 0.125, "fraction-evaluate": 0.0625}
    result, grid = run_app("digits", 128, config)
    kinds = [reply.metadata.message_type for reply in grid.replies]
    assert kinds == ["train"] * 16 + ["evaluate"] * 8
    assert np.isfinite(result.evaluate_metrics_clientapp[1]["loss"])


def test_full_mnist():
    public_data("mnist", "train-images-idx3-ubyte.gz")
    images = mnist.load(settings_of("digits", {"dataset": "mnist"}), "test")
    assert images.pixels.shape == (10_000, 28, 28, 1)
    assert images.labels[:5].tolist() == [7, 2, 1, 0, 4]


def test_a_damaged_mnist_file_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("TESTBED_DATA", str(tmp_path))
    (tmp_path / "mnist").mkdir()
    for name in mnist.CHECKSUMS:
        (tmp_path / "mnist" / name).write_text("<html>Sign in</html>")
    with pytest.raises(AppInputError, match=r"t10k-images-idx3-ubyte\.gz is damaged"):
        mnist.load(settings_of("digits", {"dataset": "mnist"}), "test")


def test_resnet20_has_the_papers_size():
    assert sum(parameter.numel() for parameter in resnet20().parameters()) == 269_722


def test_cifar_learns(cifar_like):
    result, _ = run_app("cifar", 2, cifar_like | {"num-server-rounds": 4})
    assert result.evaluate_metrics_serverapp[4]["accuracy"] > 0.9


def test_the_cifar_archive_is_read_in_batch_order_and_shrunk_by_averaging(tmp_path, monkeypatch):
    planes = np.random.default_rng(0).integers(256, size=(3, 3, 32, 32), dtype=np.uint8)
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for label, name in ((1, "data_batch_2"), (2, "test_batch"), (0, "data_batch_1")):
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}.bin")
            member.size = 3073
            archive.addfile(member, io.BytesIO(bytes([label]) + planes[label].tobytes()))
    (tmp_path / "cifar10").mkdir()
    (tmp_path / data.ARCHIVE.place).write_bytes(packed.getvalue())
    monkeypatch.setenv("TESTBED_DATA", str(tmp_path))
    with pytest.raises(AppInputError, match="is damaged"):
        data.load(settings_of("cifar"), "train")

    checksum = f"sha256:{hashlib.sha256(packed.getvalue()).hexdigest()}"
    monkeypatch.setattr(data, "ARCHIVE", dataclasses.replace(data.ARCHIVE, download_hash=checksum))
    train = data.load(settings_of("cifar"), "train")
    assert train.labels.tolist() == [0, 1]
    assert (train.pixels == planes[:2].transpose(0, 2, 3, 1)).all()
    small = data.load(settings_of("cifar", {"image-size": 8}), "test")
    means = planes[2].reshape(3, 8, 4, 8, 4).mean(axis=(2, 4)).transpose(1, 2, 0)
    assert np.abs(small.pixels[0] - means).max() <= 0.5


def test_a_pickle_in_the_subset_is_refused(tmp_path, monkeypatch):
    (tmp_path / data.SUBSET).parent.mkdir()
    np.savez(tmp_path / data.SUBSET, x_test=np.array([{}]), y_test=np.zeros(1))
    monkeypatch.setenv("TESTBED_DATA", str(tmp_path))
    with pytest.raises(AppInputError, match="cannot be read"):
        data.load(settings_of("cifar"), "test")


def test_augmenting_shifts_and_mirrors():
    columns = torch.arange(16.0).expand(200, 3, 16, 16)
    middles = data.augment(columns, torch.Generator().manual_seed(0))[:, 0, 0, 7:9]
    rising = {(first, first + 1) for first in range(5, 10)}
    assert set(map(tuple, middles.tolist())) == rising | {pair[::-1] for pair in rising}
