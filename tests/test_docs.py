"""The examples in the README and the docs, run as they are written."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import requests
from huggingface_hub import hf_hub_download

from gnn_pl import Structure
from tests.helpers import ROOT, run_process

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLES = {
    f"{page.parent.name * (page.parent != ROOT)}/{page.stem}-{number}".lstrip("/"): code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.S))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_python_examples(name):
    names = {}
    exec(EXAMPLES[name], names)
    if "trainer" in names:
        assert names["trainer"].callback_metrics["test/accuracy"] > 0.9


@pytest.fixture
def files_of_the_docs(monkeypatch):
    for page in PAGES:
        for name, content in re.findall(r'```\w+ title="(.*?)"\n(.*?)```', page.read_text(), re.S):
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(content)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


@pytest.mark.slow
def test_the_tutorial(files_of_the_docs):
    assert '"default" is rare' in run_process(["sh", "-e", "train.sh"]).stdout
    assert json.loads(Path("scores.json").read_text())["recall"] == pytest.approx(0.8, abs=0.1)
    assert pd.read_csv("decisions.csv").reason_1.str.startswith("debt_ratio = ").mean() > 0.3
    assert run_process([sys.executable, "decide.py"]).stdout == "default\n"
    applicant = re.search("-d '(.*)'", (ROOT / "docs/tutorials/loans.md").read_text())[1]
    with subprocess.Popen([sys.executable, "serve.py", "0"], stdout=subprocess.PIPE) as server:
        try:
            (client := requests.Session()).trust_env = False
            address = server.stdout.readline().strip()
            answer, odd = (
                client.post(address, text, timeout=120).json()
                for text in (applicant, applicant.replace("0.6", "60"))
            )
        finally:
            server.kill()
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", re.sub(r"`[^`\n]+`", "", page.read_text())):
        assert (page.parent / target).exists(), target
