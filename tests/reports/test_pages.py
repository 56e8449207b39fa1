"""The report, as a browser shows it."""

import shutil
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
from playwright.sync_api import sync_playwright

import dboost
from dboost.reports.canvas import render
from dboost.reports.charts import learning_curve
from tests.settings import PLAIN
from tests.tables import FEATURES

HOSTILE = "<img src='http://127.0.0.1:9/x' onerror='document.title=1'><b>$bold_{$</b>"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


@pytest.fixture(scope="module")
def hostile(table):
    labels = np.where(table["flag"], "<i>yes</i>", "_no</pre>")
    data = table.select(FEATURES).rename_columns({"level": HOSTILE}).append_column("</title><u>y", [labels])
    return data, dboost.train(data, "</title><u>y", valid={"<s>set": data[:500]}, **PLAIN)


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on the PATH")
def test_names_show_as_text_and_nothing_is_fetched(hostile, tmp_path):
    data, model = hostile
    dboost.report(model, file := tmp_path / "report.html", data)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM) as browser:
        page, seen = browser.new_page(), []
        page.on("request", lambda request: seen.append(request.url))
        page.on("console", lambda message: seen.append(message.text))  # A blocked request is logged.
        page.goto(file.as_uri())
        assert [url for url in seen if not url.startswith("data:")] == [file.as_uri()]
        assert page.title() == "Model of </title><u>y"
        assert page.get_by_role("cell", name=HOSTILE, exact=True).is_visible()
        assert page.locator("i, u, s, script, [onerror]").count() == 0
        widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
        assert len(widths) >= 10 and all(widths)
        for width in (360, 1400):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_legend_shows_a_name_that_starts_with_an_underscore():
    drawing = partial(learning_curve, "logloss", {"_later": [0.6, 0.5]}, 2)
    assert b">_later<" in render(drawing, (4, 3))


def test_a_notebook_gets_the_names_escaped(hostile):
    html = hostile[1]._repr_html_()
    assert "&lt;img src" in html and "<img" not in html and "<s>" not in html


@pytest.mark.parametrize(
    ("keywords", "caption"),
    [
        ({"target": "grade", "weight": "weight"}, "Calibration"),
        ({"target": "amount", "quantile": [0.1, 0.9], "categorical": "moment"}, "Residuals"),
        ({"target": "steps", "objective": "lambdarank", "group": "moment"}, "ndcg@10"),
    ],
    ids=str,
)
def test_every_kind_of_model_has_a_report(table, tmp_path, keywords, caption):
    days = pa.array(table["level"].to_numpy() * 1e3 + 1e4).cast(pa.int32(), safe=False).cast(pa.date32())
    data = table.append_column("day", days)
    model = dboost.train(data, features=["day", "moment", "colour"], **PLAIN | keywords)
    dboost.report(model, tmp_path / "report.html", data)
    assert all(text in (tmp_path / "report.html").read_text() for text in (caption, "SHAP values", "Binning"))


def test_data_without_labels_is_only_explained(models, table, tmp_path, two_workers):
    dboost.report(models["flag"], tmp_path / "report.html", table.select(FEATURES), client=two_workers)
    page = (tmp_path / "report.html").read_text()
    assert "SHAP values" in page and "Calibration" not in page


def test_it_never_replaces_the_model(models, tmp_path):
    models["flag"].save(path := tmp_path / "model.json")
    with pytest.raises(dboost.StorageError, match="which the job needs"):
        dboost.report(path, path)
