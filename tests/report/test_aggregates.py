"""The report and the plots show aggregates, and say what a curve does off its measurements."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import project_for, read_json
from matplotlib.figure import Figure

import gdlib
from gdlib import pipeline
from gdlib.report import section
from gdlib.tables.binning import list_bins


@pytest.fixture
def draw_report(here, monkeypatch):
    """Fits a model with a report, and returns each chart's note and axes by its title."""
    charts = {}

    def record_chart(chart, _):
        figure = Figure()
        chart.draw(figure.subplots())
        charts[chart.title] = chart.note, figure.axes
        return ""

    def draw_report(table, **settings):
        monkeypatch.setattr(section, "as_svg", record_chart)
        return gdlib.fit(table, "y", report="report.html", verify=False, **settings), charts

    return draw_report


def list_coordinates(axes):
    arrays = [axes.dataLim.get_points(), axes.get_xlim(), axes.get_ylim()]
    arrays += [line.get_xydata() for line in axes.lines]
    arrays += [patch.get_path().vertices for patch in axes.patches]
    for collection in axes.collections:
        arrays += [collection.get_offsets(), *(path.vertices for path in collection.get_paths())]
        arrays += [] if collection.get_array() is None else [collection.get_array()]
    return np.concatenate([np.ravel(array) for array in arrays]).astype(float)


@pytest.mark.parametrize("min_count", [1, 3, 10])
@pytest.mark.parametrize("seed", range(5))
def test_bins_hold_min_count_and_keep_ties_together(min_count, seed):
    random = np.random.default_rng(seed)
    values, observations = random.integers(30, size=90), random.choice([0.5, 1, 4], 90)
    bins = list_bins(values, observations, min_count, 20)
    assert sorted(np.concatenate(bins)) == list(range(90))
    assert min(observations[rows].sum() for rows in bins) >= min_count
    assert sum(len(set(values[rows])) for rows in bins) == len(set(values))
    assert list_bins(values[:1], np.array([0.5]), min_count, 20) == []


@pytest.mark.parametrize(
    ("columns", "has_classes", "copies", "settings"),
    [
        (["a"], False, 1, {"lambda_": 1}),
        (["a"], True, 1, {"lambda_": 1}),
        (["a", "b"], False, 3, {"lambda_": 1}),
        (["a", "b"], True, 1, {"lambda_": 1}),
        (["a", "e"], False, 1, {"lambda_": 1, "family": "gamma", "exposure": "e"}),
        pytest.param(["a", "b"], False, 1, {"pairs": [["a", "b"]]}, marks=pytest.mark.slow),
    ],
)
def test_no_chart_holds_a_value_of_a_row(draw_report, columns, has_classes, copies, settings):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.lognormal(10, 0.4, (150, 4)), columns=["a", "b", "e", "y"])
    table["y"] += table.a
    private_values = table.to_numpy().ravel()
    if has_classes:
        table["y"] = table.y > table.y.median()
    _, charts = draw_report(table.loc[table.index.repeat(copies), [*columns, "y"]], **settings)
    assert {"The fit", "Decision boundary"} & set(charts)
    for title, (_, all_axes) in charts.items():
        coordinates = np.concatenate(list(map(list_coordinates, all_axes)))
        assert not np.isclose(coordinates[:, None], private_values, rtol=1e-9).any(), title


@pytest.mark.slow
def test_histogram_bars_hold_min_count_rows(draw_report):
    random = np.random.default_rng(0)
    x = random.lognormal(size=300)
    table = pd.DataFrame({"x": x, "y": np.log(x) + random.normal(size=300)})
    _, charts = draw_report(table, effects="curves", min_count=5)
    densities, edges, _ = charts["x"][1][1].patches[0].get_data()
    counts = (densities * np.diff(edges)).round(6)
    assert counts.sum() == 240
    assert counts[counts > 0].min() >= 5


def test_plots_show_no_single_label_or_weight(here):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.normal(size=150), "w": random.uniform(500, 900, 150)})
    table["y"] = (table.x > 0).astype(int)
    test = table[100:].copy()
    test.loc[test.x.idxmax(), "y"] = 0
    test.to_csv("test.csv", index=False)
    project_for(table[:100], {"weight": "w", "test_path": "test.csv"}, {"lambda": 1}, "evaluate")
    totals = np.array([cell["rows"] for cell in read_json("plots/confusion/m.json")])
    assert totals.min() < 900
    assert not np.isclose(totals[:, None], table.w.to_numpy(), rtol=1e-9).any()
    roc = pd.DataFrame(read_json("plots/roc/m.json")).to_numpy()
    step_weights = np.diff(roc, axis=0) @ test.groupby("y").w.sum().to_numpy()
    assert step_weights.min() >= 3 * 500


def test_the_null_model_decides_at_the_threshold_of_the_model(here):
    random = np.random.default_rng(0)
    x = random.normal(size=500)
    table = pd.DataFrame({"x": x, "y": (x + random.normal(size=500) > 0.8).astype(int)})
    project_for(table, model={"lambda": 1, "threshold": 0.15})
    pipeline.explain("m")
    null = {each["key"]: each["guess"] for each in read_json("data/report/m.json")["measures"]}
    assert null["recall"] == 1
    assert null["accuracy"] == null["precision"] == pytest.approx(table.y.mean(), abs=0.01)


@pytest.mark.slow
def test_notes_give_codes_and_extrapolation_but_no_rounding_errors(draw_report):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.uniform(10, 100, (1500, 3)), columns=["x", "flat", "gaps"])
    table["y"] = table.x / 10 - table.flat / 50 + random.normal(0, 0.3, 1500)
    table.loc[::10, ["x", "y"]], table.loc[1::10, ["x", "y"]] = (-9999, 20), (-8888, -20)
    table.loc[2::10, "gaps"] = np.nan
    table.loc[2::10, "y"] += 3
    monotone = {"x": "increasing", "flat": "increasing"}
    model, charts = draw_report(table, effects="curves", monotone=monotone)
    note, (axes, _) = charts["x"]
    new = pd.DataFrame({"x": [-9999, -8888], "flat": 50, "gaps": 50})
    expected = model.contributions(new).x.to_numpy()
    assert f"Code -9999 adds {expected[0]:.3g}. Code -8888 adds {expected[1]:.3g}." in note
    assert "code\n-9999" in [label.get_text() for label in axes.get_xticklabels()]
    assert "continues straight" in note
    assert "it is flat" in charts["flat"][0]
    assert ["A blank adds" in charts[name][0] for name in table.columns[:3]] == [False, False, True]
    assert not re.search(r"\de-1\d", Path("report.html").read_text("utf-8"))
