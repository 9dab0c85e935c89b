"""The report, in a real browser."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from gnn_pl import BP, BSNN, EDPM, MSBPSO, PSA, GroupNetwork, Run
from gnn_pl.datasets.embedded import Digits
from tests.helpers import clinic, table_data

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


def test_a_group_network_on_images(visit):
    run = Run(data=Digits(), search=MSBPSO(neurons=16, generations=20), folder="run")
    metrics, page = run.train(GroupNetwork, EDPM(), max_epochs=2), visit("run")
    assert page.locator("img").evaluate_all("all => all.map(i => i.alt)") == [
        *("Confusion matrix", "Reliability", "Precision against recall", "Training"),
        *("Robustness", "Search", "Mask", "Relevance and density"),
    ]
    assert f"{metrics['test/accuracy']:.2%}" in page.locator("#scores").inner_text()


def test_a_tree_folds_open_and_names_stay_text(visit):
    rows = [[MARKUP if cell in ("age", "ill") else cell for cell in row] for row in clinic()]
    Run(data=table_data(rows), search=PSA(), folder="run").train(BSNN, BP())
    page = visit("run")
    assert page.locator("#importance td").first.inner_text() == MARKUP
    assert page.locator("img").count() == 7
    group = page.locator("#tree > details").first
    assert not group.locator("> :not(summary)").first.is_visible()
    group.locator("> summary").click()
    assert group.locator("> :not(summary)").first.is_visible()
    assert MARKUP in page.locator("#tree").text_content()
