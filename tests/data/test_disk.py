"""Data that stays on disk must give what it gives in memory, bit for bit."""

import errno
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from pytorch_lightning import Callback
from scipy import sparse

from gnn_pl import (
    BSNN,
    MLP,
    MSBPSO,
    PSA,
    ArrayData,
    BundleNetwork,
    BundleSearch,
    GroupNetwork,
    ImageFolder,
    InputError,
    Run,
    TableData,
    TextData,
)
from gnn_pl.data import disk, disk_cache
from gnn_pl.data.datasets import table_texts
from gnn_pl.data.disk import DiskMatrix, RecordFile
from gnn_pl.data.disk_cache import cached_matrix
from gnn_pl.data.disk_counts import read_counts, write_counts
from gnn_pl.data.preprocessing.count_matrix import count_words, tokenize

pytestmark = pytest.mark.filterwarnings("ignore::gnn_pl.DataWarning")


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(disk, "BLOCK_BYTES", 3000)
    monkeypatch.setattr(table_texts, "_BLOCK_ROWS", 70)


def documents(count=240):
    """Texts of two topics, with duplicates, empty ones, markup and other scripts."""
    random = np.random.default_rng(0)
    words = np.array([f"w{n}" for n in range(40)] + ["é", "éa", "很好", "<b>", "the"])
    texts = [
        " ".join([["cat", "dog"][i % 2], *random.choice(words, random.integers(14))])
        for i in range(count)
    ]
    return [*texts[:-12], *texts[:10], "", ""]


def pixels(count=120):
    images = np.random.default_rng(0).integers(128, size=(count, 8, 8, 3), dtype=np.uint8)
    images[::2, :4] += 127
    images[-4:] = images[:4]
    return images


def image_folder(grey=False, **settings):
    for number, image in enumerate(pixels()):
        (folder := Path("images", "ab"[number % 2])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[..., 0] if grey else image).save(folder / f"{number}.png")
    Path("images/a/damaged.png").write_bytes(b"no image")
    return ImageFolder(path="images", flip=True, train_noise=0.1, **settings)


def arrays(**settings):
    x, y = pixels(160) / np.float32(7), np.arange(160.0) % 2
    x[:9, 0, 0, 0], y[20] = -999, np.nan
    np.savez_compressed("train.npz", x=x[:130], y=y[:130])
    np.savez("test.npz", X=x[130:], y=y[130:])
    return ArrayData(path="train.npz", test_path="test.npz", **settings)


def text_set(**settings):
    lines = [f'"{1 + i % 2}","{text}"\n' for i, text in enumerate(documents())]
    Path("data/ag_news").mkdir(parents=True, exist_ok=True)
    Path("data/ag_news/train.csv").write_text("".join(lines[:200]), "utf-8")
    Path("data/ag_news/test.csv").write_text("".join(lines[200:]), "utf-8")
    return TextData(data_dir="data", **settings)


def table(**settings):
    lines = [
        f"{text},{i % 7},{'xyz'[i % 3]},{1 + i % 4},{'' if i % 50 == 9 else 'ab'[i % 2]}\n"
        for i, text in enumerate(documents())
    ]
    Path("notes.csv").write_text("Note,size,shop,weight,y\n" + "".join(lines), "utf-8")
    return TableData(path="notes.csv", target="y", text="note", **settings)


DATA = {
    "images": image_folder,
    "grey images": lambda **settings: image_folder(grey=True, **settings),
    "arrays": arrays,
    "text set": text_set,
    "few labels": lambda **settings: text_set(labels=100, **settings),
    "table": table,
    "weighted table": lambda **settings: table(weight="weight", **settings),
}


def dense(x):
    return x.toarray() if sparse.issparse(x) else x


def batches_of(data):
    loaders = data.train_dataloader(), data.val_dataloader(), *data.test_dataloader().values()
    return [(x.to_dense().tolist(), y.tolist()) for loader in loaders for x, y in loader]


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_a_matrix_on_disk_is_indexed_like_an_array(convert):
    random = np.random.default_rng(0)
    x = (random.random((300, 23)) * (random.random((300, 1)) < random.random(23))).astype("f4")
    x[:3] = x[-2:] = 0
    whole = DiskMatrix.of(lambda: map(convert, np.array_split(x, 7)), None)
    rows = random.integers(300, size=400)
    for index in (rows, x[:, 0] > 0, slice(5, None, 3), slice(0), slice(3), slice(None)):
        np.testing.assert_array_equal(dense(whole[index]), x[index])
    part = disk.subset(whole, rows)
    blocks = [dense(block) for block in disk.column_blocks(part)]
    assert len(blocks) > 1
    np.testing.assert_array_equal(np.hstack(blocks), x[rows])
    both = disk.stack([disk.select_columns(part, np.array([4, 1])), convert(x[:, :2])])
    np.testing.assert_array_equal(both, np.r_[x[rows][:, [4, 1]], x[:, :2]])


@pytest.mark.parametrize(("texts", "pairs"), [(documents(), 3), (documents(), 0), (["", "!"], 3)])
def test_counts_on_disk_are_those_in_memory(texts, pairs):
    entry = cached_matrix(None, [], None, lambda out: write_counts(out, tokenize(texts), pairs))
    found, expected = read_counts(entry), count_words(texts, pairs)
    assert tuple(found.names) == expected.names
    np.testing.assert_array_equal(found.x, expected.x.toarray())


@pytest.mark.parametrize("name", DATA)
def test_rows_batches_and_warnings_are_those_in_memory(name):
    def described(**settings):
        (data := DATA[name](**settings)).setup()
        assert data.train.on_disk == data.test.on_disk == bool(settings)
        versions = [data, data.for_member(1)]
        if not data.train.inputs.image_shape:
            versions.append(data.select_inputs(np.arange(0, len(data.train.inputs), 2)))
        fitted = [repr(each.preprocessor.describe()) for each in versions]
        return data.warnings, fitted, [(each.fingerprint(), batches_of(each)) for each in versions]

    expected = described()
    assert described(on_disk=True) == expected
    for _ in ("builds the entry", "reuses it"):
        assert described(on_disk=True, cache_dir="cache") == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "search", "network"),
    [
        ("images", BundleSearch(connections=2000), BundleNetwork),
        ("weighted table", MSBPSO(neurons=8, generations=3), GroupNetwork),
        ("arrays", MSBPSO(neurons=8, generations=3), GroupNetwork),
        ("text set", PSA(), BSNN),
    ],
)
def test_a_whole_run_is_the_same_as_in_memory(name, search, network):
    def trained(folder, **settings):
        run = Run(data=DATA[name](**settings), search=search, folder=folder, cache_dir="cache")
        metrics = run.train(network, max_epochs=2)
        weights = torch.load(f"{folder}/model.ckpt")["state_dict"]
        scores = {key: value for key, value in metrics.items() if "seconds" not in key}
        return {key: value.tolist() for key, value in weights.items()}, scores

    (weights, scores), expected = trained("disk", on_disk=True), trained("memory")
    assert weights == expected[0]
    assert scores == pytest.approx(expected[1], rel=1e-5, nan_ok=True)


class Interrupt(Callback):
    def on_train_epoch_start(self, trainer, module):
        if trainer.current_epoch == 2:
            raise RuntimeError("interrupted")


def test_an_interrupted_run_resumes_to_the_same_weights():
    def trained(folder, callbacks=(), resume=False, **settings):
        run = Run(data=image_folder(**settings), folder=folder, resume=resume)
        return run.fit(MLP, max_epochs=3, callbacks=callbacks).network.state_dict()

    with pytest.raises(RuntimeError, match="interrupted"):
        trained("disk", [Interrupt()], on_disk=True, cache_dir="cache")
    assert Path("disk/last.ckpt").exists()
    resumed = trained("disk", resume=True, on_disk=True, cache_dir="cache")
    torch.testing.assert_close(resumed, trained("memory"), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["images", "text set"])
def test_each_rank_reads_only_its_own_share(name, monkeypatch):
    (data := DATA[name](on_disk=True, batch_size=16)).setup()
    whole = [x.to_dense() for x, _ in data.train_dataloader()]
    read, original = [], RecordFile.read
    monkeypatch.setattr(RecordFile, "read", lambda f, rows: read.extend(rows) or original(f, rows))
    for rank in (0, 1):
        for (x, _), batch in zip(
            replace(data.train_dataloader(), rank=rank, ranks=2), whole, strict=True
        ):
            assert torch.equal(x.to_dense(), batch[rank::2])
    assert sorted(read) == sorted(data.train.x.index)


class Source:
    """A file of bytes, which counts how often its cache entry is built."""

    def __init__(self):
        self.path, self.builds = Path("source"), 0
        self.path.write_bytes(b"abcd")

    def build(self, writer):
        self.builds += 1
        writer.append(np.frombuffer(self.path.read_bytes(), np.uint8).reshape(2, -1))
        return {"name": "é"}

    def read(self, build=None):
        x, kept = cached_matrix("cache", [self.path], "settings", build or self.build)
        assert kept == {"name": "é"}
        return x


def entries():
    return sorted(path for path in Path("cache/rows").iterdir() if path.suffix != ".lock")


def test_an_entry_is_built_once_and_replaced_when_its_source_or_the_code_changes(monkeypatch):
    source = Source()
    with ThreadPoolExecutor(4) as pool:
        old, *_ = pool.map(lambda _: source.read(), range(4))
    assert source.builds == 1
    source.path.write_bytes(b"abce")
    assert (source.read()[:].tobytes(), old[:].tobytes(), len(entries())) == (b"abce", b"abcd", 1)
    monkeypatch.setattr(disk_cache, "_code_hash", lambda: "another release")
    assert (source.read()[:].tobytes(), source.builds, len(entries())) == (b"abce", 3, 1)


@pytest.mark.parametrize("kept", [slice(0), slice(-1), slice(-300), slice(1, None)])
def test_a_damaged_entry_is_built_again(kept):
    (source := Source()).read()
    entries()[0].write_bytes(entries()[0].read_bytes()[kept])
    assert (source.read()[:].tobytes(), source.builds) == (b"abcd", 2)


def test_a_source_that_changes_while_it_is_read_leaves_no_entry():
    source = Source()
    with pytest.raises(InputError, match="source changed while it was read"):
        source.read(lambda writer: source.path.write_bytes(b"abce") and source.build(writer))
    assert entries() == []


def test_a_full_cache_leaves_no_entry_and_the_temporary_folder_is_used(caplog):
    source = Source()

    def build(writer, full=lambda folder: folder):
        kept = source.build(writer)
        if full(writer.folder):
            raise OSError(errno.ENOSPC, "No space left on device")
        return kept

    assert (source.read(build)[:].tobytes(), entries()) == (b"abcd", [])
    assert "No space left on device" in caplog.text
    with pytest.raises(OSError, match="No space left") as caught:
        source.read(lambda writer: build(writer, full=lambda _: True))
    assert caught.value.filename == tempfile.gettempdir()


def test_data_stays_on_disk_by_default_only_if_it_is_large(monkeypatch):
    for most, expected in ((120 * 192 + 192, False), (120 * 192, True)):
        monkeypatch.setattr(disk_cache, "MAX_BYTES_IN_MEMORY", most)
        assert image_folder().read()[0].on_disk == expected


def test_a_stage_that_needs_rows_in_memory_gets_a_sample_of_bounded_size():
    rows = arrays(on_disk=True).read()[0]
    rows = replace(rows, lines=np.arange(len(rows)))
    sample = rows.in_memory(max_bytes=rows.x.nbytes / 3)
    assert len(sample) == len(rows) / 3
    np.testing.assert_array_equal(sample.x, arrays().read()[0].x[sample.lines])


def test_bad_arrays_and_settings_are_refused():
    np.savez("nan.npz", x=np.full((50, 2, 2), np.nan), y=np.arange(50) % 2)
    Path("cut.npz").write_bytes(Path("nan.npz").read_bytes()[:500])
    for path, message in (("nan.npz", "x0 holds NaN"), ("cut.npz", "is cut off")):
        with pytest.raises(InputError, match=message):
            ArrayData(path=path, on_disk=True).read()
    with pytest.raises(InputError, match="on_disk must be true or false"):
        arrays(on_disk="maybe").read()
    with pytest.raises(InputError, match=r"on_disk must be null without data\.text"):
        replace(table(on_disk=True), text=None).read()
