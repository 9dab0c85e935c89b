"""A run's mender is scored both ways, and stays with its model."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from PIL import Image

from gnn_pl import MLP, DataWarning, InputError, Run, TableData, export_onnx, load_model
from tests.helpers import clinic, write_csv
from tests.mending.images import noisy_versions, smooth_images

LINE = "data=images data.path=photos trainer.max_epochs=12 search.connections=20000"


def save(images, folder):
    """The class says whether the top of the image is brighter than the bottom."""
    for number, image in enumerate(images):
        path = Path(folder, "ab"[int(image[:, :6].mean() > image[:, 6:].mean())], f"{number}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((255 * image).round().byte().permute(1, 2, 0).numpy()).save(path)


@pytest.fixture
def photos():
    save(smooth_images(500), "photos")


@pytest.mark.slow
def test_it_is_the_default_for_bundles_on_images_from_training_to_prediction(cli, photos):
    metrics = cli(f"{LINE} data.corruptions.salt_pepper=0.5", report=True)
    assert metrics["test/salt_pepper/loss"] < 0.8 * metrics["unmended/test/salt_pepper/loss"]
    assert "what the network reads in their place" in Path("run/report.html").read_text()
    cli("run=run output=scores.json", "evaluate")
    assert json.loads(Path("scores.json").read_text())["loss"] == pytest.approx(
        metrics["test/loss"]
    )

    clean = smooth_images(1, seed=5)
    noise, blank = torch.rand_like(clean), torch.zeros_like(clean)
    save(torch.cat([clean, noisy_versions(clean)["salt and pepper"], noise, blank]), "new")
    Path("new/a/4.png").write_bytes(b"no image")
    cli("run=run input=new output=out.csv", "predict")
    rows = pd.read_csv("out.csv").sort_values("file", key=lambda names: names.str[2:])
    assert rows.mended[:2].tolist() == pytest.approx([0, 0.3], abs=0.07)
    warnings = rows.warning.fillna("").tolist()
    assert warnings[:2] == ["", ""] and "pure noise" in warnings[2] and "no detail" in warnings[3]
    assert "cannot be read" in warnings[4] and rows.prediction.isna().tolist()[3:] == [False, True]
    with pytest.warns(DataWarning, match="pure noise"):
        load_model("run").predict(noise.numpy())

    Path("run/metrics.json").unlink()
    resumed = cli("resume=run")
    assert resumed["test/salt_pepper/loss"] == metrics["test/salt_pepper/loss"]
    off = cli(f"{LINE} data.corruptions.salt_pepper=0.5 mend=false", folder="off")
    assert off["test/salt_pepper/loss"] == metrics["unmended/test/salt_pepper/loss"]
    assert load_model("off").preprocessor.mender is None


@pytest.mark.slow
def test_both_graphs_mend(cli, photos):
    cli("model=mlp mend=true ensemble=2 data=images data.path=photos trainer.max_epochs=1")
    model, noisy = load_model("run"), noisy_versions(smooth_images(9, seed=5))["grey"].numpy()
    for raw, inputs in ((False, {"x": model.encode(noisy)}), (True, {"images": noisy})):
        export_onnx(model, "model.onnx", raw=raw)
        (served,) = onnxruntime.InferenceSession("model.onnx").run(["probabilities"], inputs)
        np.testing.assert_allclose(served, model.predict_proba(noisy), atol=1e-4)
    assert b"plain.py" not in Path("model.onnx").read_bytes()


def test_a_table_of_measurements_can_have_one():
    x = smooth_images(600, side=6).flatten(1).numpy()
    frame = pd.DataFrame(x).add_prefix("sensor_").assign(y=x[:, 20] + x[:, 50])
    frame[:500].to_csv("table.csv", index=False)
    Run(data=TableData(path="table.csv", target="y"), folder="run", mend=True).fit(
        MLP, max_epochs=8
    )
    model, spiked = load_model("run"), frame[500:].assign(sensor_20=1.3, sensor_90=-0.3)
    assert np.abs(model.encode(spiked) - model.encode(frame[500:]))[:, 20].mean() < 0.3


def test_what_cannot_be_mended_is_refused_when_asked_for_and_skipped_by_default(cli, caplog):
    data = TableData(path=write_csv("clinic.csv", clinic()), target="diagnosis")
    with pytest.raises(InputError, match=r"hold no numbers: .*city"):
        Run(data=data, mend=True).fit(MLP)
    save(smooth_images(60), "photos")
    assert "mender/size" not in cli(LINE)
    with pytest.raises(SystemExit):
        cli(f"{LINE} mend=true", folder="asked")
    assert "at least 100 clean rows" in Path("asked/error.txt").read_text()
