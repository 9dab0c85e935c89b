"""The report, in a real browser."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from gnn_pl import (
    BP,
    BSNN,
    EDPM,
    MSBPSO,
    PSA,
    AdditiveNetwork,
    GroupNetwork,
    InteractionSearch,
    Run,
    load_model,
)
from gnn_pl.analysis.effects import Effects
from gnn_pl.data.datasets.builtin import Digits
from tests.data.datasets.test_chemistry import ACID, SMILES
from tests.helpers import clinic, table, table_data
from tests.methods.bsnn.test_topics import documents

MARKUP = "<img src=x onerror=alert(1)> $a^$"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture
def visit():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)

        def load(folder):
            page, requests = browser.new_page(offline=True), []
            page.on("request", lambda request: requests.append(request.url))
            page.goto(address := Path(folder, "report.html").resolve().as_uri())
            assert requests == [address]
            assert all(page.locator("img").evaluate_all("all => all.map(i => i.naturalWidth)"))
            return page

        yield load
        browser.close()


@pytest.mark.slow
def test_a_group_network_on_images(visit):
    run = Run(data=Digits(), search=MSBPSO(neurons=16, generations=20), folder="run")
    metrics, page = run.train(GroupNetwork, EDPM(), max_epochs=2), visit("run")
    assert page.locator("img").evaluate_all("all => all.map(i => i.alt)") == [
        *("Relevance and density", "Right and wrong", "Confusion matrix", "Reliability"),
        *("Precision against recall", "Training", "Robustness", "Search", "Mask"),
    ]
    assert f"{metrics['test/accuracy']:.2%}" in page.locator("#scores").inner_text()


@pytest.mark.slow
def test_a_tree_folds_open_and_names_stay_text(visit):
    rows = [[MARKUP if cell in ("age", "ill") else cell for cell in row] for row in clinic()]
    Run(data=table_data(rows), search=PSA(), folder="run").train(BSNN, BP())
    page = visit("run")
    assert page.locator("#importance td").first.inner_text() == MARKUP
    assert page.locator("img[src=x]").count() == 0
    group = page.locator("#tree > details").first
    assert not group.locator("> :not(summary)").first.is_visible()
    group.locator("> summary").click()
    assert group.locator("> :not(summary)").first.is_visible()
    assert MARKUP in page.locator("#tree").text_content()


@pytest.mark.slow
def test_a_table_shows_its_columns_as_the_user_wrote_them(visit):
    random = np.random.default_rng(0)
    size, city = random.uniform(-9, 120, 600).clip(0), random.choice(["New York", "ZÜRICH"], 600)
    others = {f"noise {i}": random.normal(size=600) for i in range(2)}
    price = size * np.where(city == "New York", 3, 1)
    data = table_data(table(Size=size, City=city, **others, price=price), "price")
    run = Run(data=data, search=InteractionSearch(field_size=2, trees=10), folder="run", ensemble=1)
    metrics, page = run.train(AdditiveNetwork, max_epochs=40), visit("run")
    titles = page.locator("img").evaluate_all("all => all.map(i => i.alt)")
    assert titles[:2] == ["Each column's effect", "The strongest pairs"]
    assert "Wired together" in titles and "Mask" not in titles
    assert page.locator("#importance td").first.inner_text() in ("City", "Size")
    assert "Boosting" in page.locator("#scores").inner_text()
    assert page.locator("#scores").evaluate("part => part.scrollWidth <= part.clientWidth")
    assert metrics["boosting/test/rmse"] < metrics["linear/test/rmse"] / 2
    tested = pd.read_csv("run/test_predictions.csv")
    np.testing.assert_allclose(tested.true_price, price[tested.row - 2])
    errors = (tested.true_price - tested.prediction).abs()
    assert metrics["test/mae"] == pytest.approx(errors.mean(), rel=1e-3)
    assert metrics["test/rmse"] == pytest.approx((errors**2).mean() ** 0.5, rel=1e-3)
    effects = Effects(load_model("run").network, data, ["City", "Size", "noise 0"])
    (cities, means, _), (first, second, *_) = effects.curves[0], effects.pairs[0]
    by_city = dict(zip(cities.values, means[:, 0], strict=True))
    assert by_city["New York"] / by_city["ZÜRICH"] == pytest.approx(3, rel=0.1)
    assert (first.name, second.name) == ("City", "Size")
    assert second.values[0] == 0


def test_topics_name_their_classes(visit):
    texts, y = documents(600)
    data = table_data(table(text=texts, y=np.array(["Arts", "Business"])[y]), "y", text="text")
    Run(data=data, folder="run").train(BSNN, max_epochs=1)
    lines = visit("run").locator("#tree > details > summary").all_inner_texts()
    named = [line for line in lines if "%" in line]
    assert named and all(("Arts" in v) == (v.count("aw") > v.count("bw")) for v in named)


@pytest.mark.slow
def test_molecules_are_drawn_and_have_a_forest(visit):
    data = table_data(table(smiles=SMILES, acid=ACID), "acid", smiles="smiles")
    metrics = Run(data=data, folder="run").train(BSNN, max_epochs=1)
    page = visit("run")
    assert page.locator("#tree img.fragment").count() > 10 and metrics["forest/test/auc"] == 1
    assert not re.search(
        r"(morgan|path|feature|pair|torsion)_\d", page.locator("body").inner_text()
    )
