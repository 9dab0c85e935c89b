"""The examples in the README and the docs, run as they are written."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
import yaml
from huggingface_hub import hf_hub_download
from markdown.extensions.toc import slugify

from gnn_pl import InputError, Structure, load_model
from tests.examples import PAGES, ask_the_server, programs, run_program, write_files
from tests.helpers import ROOT, run_process

EXAMPLES = {
    f"{page.relative_to(ROOT)}-{number}": code
    for page in PAGES
    for number, code in enumerate(programs(page))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_python_examples(name):
    run_program(EXAMPLES[name])


def test_no_python_block_escapes_the_tests():
    languages = {
        found for page in PAGES for found in re.findall(r"```(py\w*)", page.read_text("utf-8"))
    }
    assert languages == {"python"} and "README.md-0" in EXAMPLES


@pytest.fixture
def files_of_the_docs(monkeypatch):
    write_files(PAGES, monkeypatch)


@pytest.mark.slow
def test_the_tutorial(files_of_the_docs):
    assert '"default" is rare' in run_process(["sh", "-e", "train.sh"]).stdout
    assert json.loads(Path("scores.json").read_text())["recall"] == pytest.approx(0.8, abs=0.1)
    assert pd.read_csv("decisions.csv").reason_1.str.startswith("debt_ratio = ").mean() > 0.3
    assert run_process([sys.executable, "decide.py"]).stdout == "default\n"
    applicant = re.search("-d '(.*)'", (ROOT / "docs/tutorials/loans.md").read_text())[1]
    answer, odd = ask_the_server(applicant, applicant.replace("0.6", "60"))
    assert (answer["decision"], next(iter(answer["reasons"]))) == ("default", "debt_ratio")
    assert not answer["warning"] and "far outside" in odd["warning"]


@pytest.mark.slow
def test_the_tutorial_on_a_pretrained_model(files_of_the_docs):
    try:
        hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "config.json")
    except OSError:
        pytest.skip("needs all-MiniLM-L6-v2 from the Hugging Face hub")
    printed = run_process([sys.executable, "narrow.py"]).stdout
    assert "of 1,536 outputs" in printed and float(printed.split()[-1]) > 0.9


@pytest.mark.slow
def test_a_task_and_a_column_from_one_file(files_of_the_docs):
    random = np.random.default_rng(0)
    bearing = random.uniform(0, 360, 600).round()
    rate = np.exp(1 + 1.5 * np.cos(np.radians(bearing)))
    pd.DataFrame({"bearing": bearing, "rentals": random.poisson(rate)}).to_csv(
        "bikes.csv", index=False
    )
    subprocess.run(["sh", "-e", "kinds.sh"], check=True)
    assert np.abs(np.log(pd.read_csv("predictions.csv").prediction / rate)).mean() < 0.15
    assert pd.read_csv("my_run/inputs.csv").input.tolist() == ["bearing"]


@pytest.mark.slow
def test_a_search_and_a_rule_from_another_package(files_of_the_docs):
    subprocess.run(["sh", "run.sh"], check=True)
    structure = Structure.load("my_run/structure.npz")
    assert structure.settings["search"] == "MostRelevant"
    assert np.diff(structure.blocks["inputs_to_neurons"].indptr).tolist() == [20] * 50
    assert "train/noise" in Path("my_run/logs/metrics.csv").read_text()


@pytest.mark.slow
def test_a_method_from_one_folder_trains_predicts_exports_and_reports(files_of_the_docs):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 5)), columns=list("abcde"))
    table["diagnosis"] = np.where(table.b > table.d, "ill", "well")
    table.to_csv("samples.csv", index=False)
    run_process(["sh", "-e", "method.sh"])
    assert json.loads(Path("my_run/metrics.json").read_text())["connections"] == 4
    last = torch.load("my_run/last.ckpt", weights_only=True)
    assert (last["gnn_pl"]["training"]["lr"], last["epoch"] + 1) == (0.05, 15)
    predictions = pd.read_csv("predictions.csv").prediction
    assert (predictions == table.diagnosis).mean() > 0.9
    assert "The weight of each input that was kept." in Path("my_run/report.html").read_text()
    x = np.array([[9, 1, 9, -1, 9], [9, -1, 9, 1, 9]], np.float32)
    (exported,) = onnxruntime.InferenceSession("model.onnx").run(["probabilities"], {"x": x})
    assert exported.argmax(1).tolist() == [0, 1]
    with pytest.raises(InputError, match=r'"top_inputs\.TopLinear", is unknown.*imports=MODULE'):
        load_model("my_run")


@pytest.mark.parametrize("name", ["README.md", "CHANGELOG.md"])
def test_links_from_outside_the_site(name):
    """`make docs` checks the links within the site."""
    links = re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", (ROOT / name).read_text("utf-8"))
    assert links
    for path, anchor in links:
        assert (ROOT / path).exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", (ROOT / path).read_text("utf-8"), re.M)
            assert anchor in [slugify(heading, "-") for heading in headings], (path, anchor)


def test_every_page_is_in_the_navigation():
    navigation = yaml.safe_load((ROOT / "mkdocs.yml").read_text())["nav"]
    listed = [ROOT / "docs" / path for path in re.findall(r"[\w/-]+\.md", str(navigation))]
    assert sorted(listed) == PAGES[1:]
