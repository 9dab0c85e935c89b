import gzip
import hashlib

import numpy as np
import pytest
import torch

from gnn_pl import InputError
from gnn_pl.data.augmentation import ShiftAndFlip
from gnn_pl.data.corruptions import CORRUPTIONS
from gnn_pl.data.datasets import mnist
from gnn_pl.data.datasets.builtin import Digits
from gnn_pl.data.datasets.cifar10 import Cifar10
from gnn_pl.data.datasets.mnist import Mnist, MnistBgRand
from tests.helpers import idx_bytes, write_cifar, write_mnist

IMAGES, LABELS = "train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"


def ready(data):
    data.setup()
    return data


def joined(batches):
    return torch.cat([x for x, _ in batches])


def test_mnist_is_downloaded_and_read(server, monkeypatch):
    arrays = write_mnist(server.folder)
    files = {path.name.partition("-idx")[0]: path.read_bytes() for path in server.folder.iterdir()}
    monkeypatch.setattr(mnist, "MIRRORS", [server.url])
    monkeypatch.setattr(
        mnist, "CHECKSUMS", {k: hashlib.sha256(v).hexdigest() for k, v in files.items()}
    )
    train, test = Mnist().read()
    assert np.array_equal(train.x, arrays[IMAGES].reshape(120, 36))
    assert np.array_equal(train.y, arrays[LABELS])
    assert (len(test), train.inputs.image_shape) == (20, (1, 6, 6))


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        (IMAGES, lambda old: old[:100], "is cut off"),
        (IMAGES, lambda old: b"<html>", "not a gzip file"),
        (IMAGES, lambda old: b"", "not an IDX file"),
        (IMAGES, lambda old: gzip.compress(gzip.decompress(old)[:-1]), "header promises"),
        (IMAGES, lambda old: idx_bytes(np.zeros(120)), "not an IDX file of images"),
        (LABELS, lambda old: idx_bytes(np.zeros(7)), "has 7 labels"),
        (LABELS, lambda old: idx_bytes(np.arange(120)), "holds the label 119"),
    ],
)
def test_a_bad_mnist_file_is_named(tmp_path, name, damage, message):
    write_mnist(tmp_path / "mnist")
    path = tmp_path / "mnist" / name
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=f"{name} .*{message}"):
        Mnist(data_dir=tmp_path).setup()


def test_cifar_planes_and_names(tmp_path):
    records = write_cifar(tmp_path / "cifar10")
    train, test = Cifar10(data_dir=tmp_path).read()
    assert np.array_equal(train.x, records[:5, :, 1:].reshape(50, 3072))
    assert np.array_equal(test.y, records[5, :, 0])
    assert train.inputs.names[1024 + 32 + 2] == "g_1_2"


@pytest.mark.parametrize("length", [0, 5000, 3073 * 4])
def test_a_cut_cifar_file_is_named(tmp_path, length):
    write_cifar(tmp_path / "cifar10")
    path = tmp_path / "cifar10" / "data_batch_2.bin"
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(InputError, match=r"data_batch_2\.bin is cut off"):
        Cifar10(data_dir=tmp_path).setup()


def test_the_split_is_seeded_even_and_apart_from_the_runs_seed():
    data = ready(Digits())
    torch.manual_seed(5)
    assert np.array_equal(ready(Digits()).val.x, data.val.x)
    assert not np.array_equal(ready(Digits(split_seed=1)).val.x, data.val.x)
    assert (len(data.train), len(data.val), len(data.test)) == (1294, 144, 359)
    assert np.ptp(np.bincount(data.val.y)) <= 1
    assert len(np.unique(np.r_[data.train.x, data.val.x, data.test.x], axis=0)) == 1797


def test_each_epoch_has_every_row_once_in_a_new_order():
    data = ready(Digits(standardize=False))
    batches = data.train_dataloader()
    first, second = joined(batches), joined(batches)
    assert not torch.equal(first, second)
    assert sorted(first.tolist()) == sorted(second.tolist()) == sorted(data.train.x.tolist())


def test_each_image_is_standardised_by_itself():
    x = joined(ready(Digits()).val_dataloader())
    np.testing.assert_allclose(x.mean(1), 0, atol=1e-6)
    np.testing.assert_allclose(x.std(1, correction=0), 0.3, atol=1e-3)


def test_every_model_sees_the_same_noise():
    first = ready(Digits()).test_dataloader()
    torch.manual_seed(9)
    second = ready(Digits()).test_dataloader()
    assert list(first) == ["", "bg_rand", "salt_pepper", "gaussian"]
    for name in CORRUPTIONS:
        second[name].batch_size = 7
        torch.testing.assert_close(joined(first[name]), joined(second[name]))
        assert not torch.equal(joined(first[name]), joined(first[""]))


def test_corruptions_have_their_levels():
    x = np.full((300, 300), 0.5, np.float32)
    noisy = {
        k: f(x, np.random.default_rng(0), 1 if k == "bg_rand" else 0.1)
        for k, f in CORRUPTIONS.items()
    }
    assert (noisy["bg_rand"].min(), noisy["bg_rand"].mean()) == pytest.approx(
        (0.5, 0.625), abs=0.003
    )
    shares = [np.mean(noisy["salt_pepper"] == value) for value in (0, 0.5, 1)]
    assert shares == pytest.approx([0.05, 0.9, 0.05], abs=0.003)
    assert noisy["gaussian"].std() == pytest.approx(0.1, abs=0.002)


def test_shifts_and_flips_move_all_planes_together():
    image = np.zeros((3, 7, 7), np.uint8)
    image[:, 3, 1] = 1, 2, 3
    x = np.tile(image.ravel(), (500, 1))
    moved = ShiftAndFlip((3, 7, 7), 1, True)(x, np.random.default_rng(0)).reshape(500, 3, 49)
    places = {divmod(int(place), 7) for place in moved[:, 0].argmax(1)}
    assert places == {(row, column) for row in (2, 3, 4) for column in (0, 1, 2, 4, 5, 6)}
    assert np.array_equal(moved[:, 2], 3 * moved[:, 0])


def test_real_mnist(real_data):
    train, test = Mnist(data_dir=real_data("mnist")).read()
    assert (train.x.shape, test.x.shape) == ((60_000, 784), (10_000, 784))
    assert train.y[:5].tolist() == [5, 0, 4, 1, 9]
    assert train.x.mean() / 255 == pytest.approx(0.1307, abs=1e-4)


def test_real_mnist_on_noise(real_data):
    data = ready(MnistBgRand(data_dir=real_data("mnist")))
    assert (len(data.train) + len(data.val), len(data.test)) == (12_000, 50_000)
    clean = data.evaluation("val")["no_background"].rows
    assert (clean.x <= data.val.x).all() and np.array_equal(clean.y, data.val.y)
    assert data.val.x[:, 0].mean() == pytest.approx(127.5, abs=8)


def test_real_cifar(real_data):
    train, test = Cifar10(data_dir=real_data("cifar10")).read()
    assert (np.bincount(train.y) == 5000).all() and len(test) == 10_000
    means = train.x.reshape(-1, 3, 1024).mean((0, 2)) / 255
    assert means == pytest.approx([0.4914, 0.4822, 0.4465], abs=1e-4)
