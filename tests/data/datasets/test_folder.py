import json
import struct
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from gnn_pl import MLP, ImageFolder, InputError, Run, Structure, load_model, predict_file
from gnn_pl.data.preprocessing.image_files import read_images
from gnn_pl.inference.checkpoint import read_checkpoint
from tests.helpers import read_csv

RAMP = np.arange(48, dtype=np.uint8).reshape(6, 8) * 5


def write_stripes(folder="photos", count=30):
    """Lying or standing stripes, in several sizes, modes and formats."""
    random = np.random.default_rng(0)
    for name in ("lying", "standing"):
        Path(folder, name).mkdir(parents=True)
        for i in range(count):
            stripes = np.tile([[0], [0], [150], [150]], (3, 12)) + random.integers(
                99, size=(12, 12)
            )
            image = Image.fromarray((stripes if name == "lying" else stripes.T).astype(np.uint8))
            mode, suffix = [("L", "png"), ("RGB", "JPG"), ("RGBA", "png"), ("P", "gif")][i % 4]
            image = image.resize((12, 12) if i % 3 else (30, 20))
            image.convert(mode).save(f"{folder}/{name}/{i:02}.{suffix}")
    return Path(folder)


def pixels(path, channels=1):
    images, faults = read_images([Path(path)], (channels, 6, 8))
    assert faults == [""]
    return images[0]


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "LA", "P", "CMYK"])
def test_each_mode_gives_the_same_pixels(mode):
    Image.fromarray(RAMP).convert(mode).save("image.tiff")
    assert (pixels("image.tiff", 3) == RAMP).all()


def test_sixteen_bits_are_scaled_and_not_clipped():
    Image.fromarray(RAMP.astype(np.uint16) * 257).save("deep.png")
    assert (pixels("deep.png") == RAMP).all()


@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_a_photo_is_turned_as_its_exif_says(orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.rot90(RAMP, turns)).save("turned.png", exif=exif)
    assert (pixels("turned.png") == RAMP).all()


def test_what_is_transparent_is_white_whatever_lies_under_it():
    Image.fromarray(np.dstack([RAMP, RAMP, RAMP, (RAMP > 100) * np.uint8(255)])).save("cut.png")
    assert (pixels("cut.png") == np.where(RAMP > 100, RAMP, 255)).all()


def test_stray_files_change_nothing_and_damaged_ones_are_named(caplog):
    clean, _ = ImageFolder(path=write_stripes()).read()
    for name in ("notes.txt", "lying/Thumbs.db", "lying/._00.png", ".git/a.png", "lying/b.xcf"):
        Path("photos", name).parent.mkdir(exist_ok=True)
        Path("photos", name).write_text("no image")
    Path("photos/empty").mkdir()
    Path("photos/lying/loop").symlink_to("..")
    Path("photos/lying/blank.jpg").touch()
    Path("photos/lying/cut.png").write_bytes(Path("photos/lying/00.png").read_bytes()[:90])
    data = ImageFolder(path="photos")
    rows, _ = data.read()
    assert (rows.x == clean.x).all()
    assert (rows.task.outputs, rows.inputs.image_shape) == (("lying", "standing"), (1, 12, 12))
    data.setup()
    assert all(name in caplog.text for name in ("notes.txt", "b.xcf", "blank.jpg", "cut.png"))
    assert "Thumbs" not in caplog.text


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("nowhere", "is not a folder"),
        ("sets/train/lying", "has no subfolders"),
    ],
)
def test_the_wrong_folder_is_refused_with_its_cure(path, message):
    write_stripes("sets/train", 2)
    write_stripes("sets/test", 2)
    with pytest.raises(InputError, match=message):
        ImageFolder(path=path).read()


def test_test_images_keep_the_training_classes_numbers():
    write_stripes("train", 2)
    Path("test").mkdir()
    (write_stripes("more", 2) / "standing").rename("test/Standing")
    assert ImageFolder(path="train", test_path="test").read()[1].y.tolist() == [1, 1]
    Path("test/Standing").rename("test/leaning")
    with pytest.raises(InputError, match='No training images are of class "leaning"'):
        ImageFolder(path="train", test_path="test").read()


@pytest.mark.slow
def test_from_a_folder_to_a_report_predictions_and_scores(cli):
    metrics = cli(f"data=images data.path={write_stripes()} search.connections=5000", report=True)
    assert metrics["test/accuracy"] == 1
    assert Structure.load("run/structure.npz").kind == "bundles"
    assert all(title in Path("run/report.html").read_text() for title in ("Fields", "Filters"))
    (write_stripes("new", 3) / "lying" / "01.JPG").write_text("damaged")
    cli("run=run input=new output=out.csv explain=2", "predict")
    rows = read_csv("out.csv")
    assert [row["prediction"] for row in rows] == ["lying", "", "lying", *["standing"] * 3]
    assert (rows[1]["file"], rows[1]["warning"][:17]) == ("lying/01.JPG", "It cannot be read")
    cli("run=run input=new/standing/00.png output=one.csv", "predict")
    assert [row["prediction"] for row in read_csv("one.csv")] == ["standing"]
    cli("run=run input=new output=scores.json", "evaluate")
    assert json.loads(Path("scores.json").read_text())["accuracy"] == 1


def test_of_epochs_with_the_same_score_the_last_is_kept(cli):
    write_stripes()
    cli("data=images data.path=photos trainer.max_epochs=30 search.connections=3000")
    scores = pd.read_csv("run/logs/metrics.csv").groupby("epoch")["val/accuracy"].first()
    assert scores[28] == scores[29] == 1
    assert read_checkpoint(Path("run/model.ckpt"))["epoch"] == 29


@pytest.mark.parametrize(
    ("others", "tested"), [(["test"], 4), (["val"], 4), (["Valid", "test"], 6)]
)
def test_folders_of_splits_are_used_as_such(others, tested):
    write_stripes("sets/train", 5)
    for name, count in zip(others, (2, 3), strict=False):
        write_stripes(f"sets/{name}", count)
    rows, test = ImageFolder(path="sets").read()
    assert (len(rows), len(test)) == (10 + 4 * (len(others) > 1), tested)


def write_16_bit_colour(path, pixels):
    """Pillow cannot write such a PNG."""

    def chunk(kind, content):
        return (
            struct.pack(">I", len(content))
            + kind
            + content
            + struct.pack(">I", zlib.crc32(kind + content))
        )

    lines = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    header = struct.pack(">IIBBBBB", *pixels.shape[1::-1], 16, 2, 0, 0, 0)
    chunks = chunk(b"IHDR", header), chunk(b"IDAT", zlib.compress(lines)), chunk(b"IEND", b"")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))


@pytest.mark.parametrize(
    ("suffix", "dtype", "unit", "offset"),
    [
        ("png", "u2", 1, 0),
        ("png", "u2", 16, 0),
        ("tif", "u2", 1, 30_720),
        ("tif", "f4", 1 / 256, 0),
        ("tif", "f4", 8, -1024),
        ("png", "colour", 4, 0),
    ],
)
def test_deep_images_are_read_on_one_scale_which_the_model_keeps(suffix, dtype, unit, offset):
    shades = np.random.default_rng(0).integers(1, 256, size=(40, 6, 6))
    shades[20:] //= 4  # A dim image must stay dim beside the others.
    shades[0, 0, :2] = 0, 255
    for number, pixels in enumerate(shades * unit + offset):
        path = Path("deep", "ab"[number // 20], f"{number:02}.{suffix}")
        path.parent.mkdir(parents=True, exist_ok=True)
        if dtype == "colour":
            write_16_bit_colour(path, np.stack([pixels] * 3, -1))
        else:
            Image.fromarray(pixels.astype(dtype)).save(path)
    data = ImageFolder(path="deep")
    assert (data.read()[0].x == shades.reshape(40, -1)).all()
    scores = Run(data=data, folder="run").train(MLP, max_epochs=1)
    predict_file(model := load_model("run"), "deep/b", "dim.csv")
    expected = model.predict_proba(shades[20:].reshape(20, -1).astype(np.uint8))[:, 0]
    assert [float(row["probability_a"]) for row in read_csv("dim.csv")] == pytest.approx(
        expected, abs=1e-5
    )
    assert {"majority/test/accuracy", "linear/test/accuracy"} < scores.keys()
    assert all(
        Path(row["file"]).parent.name == row["true_label"]
        for row in read_csv("run/test_predictions.csv")
    )
