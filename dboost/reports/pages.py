"""The report, and a model's summary for notebooks. The templates escape every value."""

import base64
from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import jinja2

from dboost.model.ensemble import Ensemble
from dboost.model.importance import KINDS, importances
from dboost.reports import charts
from dboost.reports.canvas import Drawing, render
from dboost.reports.data_charts import DataCharts
from dboost.reports.text import printable
from dboost.reports.trees import TreeView

_REPORTED_COLUMNS, _SUMMARISED_COLUMNS, _DRAWN_LEVELS = 30, 8, 3


@cache
def _template(name: str) -> jinja2.Template:
    loader = jinja2.PackageLoader("dboost.reports")
    templates = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    templates.filters |= {
        "printable": printable,
        "base64": lambda content: base64.b64encode(content).decode(),
    }
    return templates.get_template(name)


def _summary(ensemble: Ensemble, columns: int) -> dict[str, Any]:
    totals = {kind: importances(ensemble, kind) for kind in KINDS}
    gains = sorted(totals["gain"].items(), key=lambda item: -item[1])
    return {
        "ensemble": ensemble,
        "importances": [(name, *(totals[kind][name] for kind in KINDS)) for name, _ in gains[:columns]],
        "total_gain": sum(totals["gain"].values()),
    }


def summary_html(ensemble: Ensemble) -> str:
    return _template("summary.html").render(_summary(ensemble, _SUMMARISED_COLUMNS))


def _pictures(drawings: Mapping[str, Drawing], size: tuple[float, float] = (4.6, 3.2)) -> dict[str, bytes]:
    return {caption: render(drawing, size) for caption, drawing in drawings.items()}


def report_html(ensemble: Ensemble, timings: Mapping[str, float], data_charts: DataCharts | None) -> str:
    by_metric: dict[str, dict[str, list[float]]] = {}
    for dataset, metrics in ensemble.history.items():
        for metric, scores in metrics.items():
            by_metric.setdefault(metric, {})[dataset] = scores
    curves = {
        name: partial(charts.learning_curve, name, x, ensemble.best_iteration)
        for name, x in by_metric.items()
    }
    tree = TreeView(ensemble, 0)
    return _template("report.html").render(
        _summary(ensemble, _REPORTED_COLUMNS),
        curves=_pictures(curves),
        tree=tree,
        tree_picture=tree.picture(_DRAWN_LEVELS),
        timings=timings,
        data_charts=data_charts,
        quality=data_charts and _pictures(data_charts.quality()),
        shap=data_charts and _pictures(data_charts.shap(), (5.6, 4.8)),
        dependence=data_charts and _pictures(data_charts.dependence()),
    )
