"""Repeated subjects and duplicated rows are one unit in splits, folds, evidence and intervals."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import frame, problem
from numpy.testing import assert_allclose

import gdlib
from gdlib.api import sorted_settings
from gdlib.model.comparison import Judged, differences
from gdlib.model.labelled import scored_file
from gdlib.model.measures import bootstrap_intervals
from gdlib.params import EvaluateParams
from gdlib.steps.split import split


def make_visits(subject_count=200, visit_count=8, seed=0):
    """Each subject's label is a coin toss, and only `pulse` changes between visits."""
    random = np.random.default_rng(seed)
    subjects = pd.DataFrame(
        {
            "age": random.integers(20, 90, subject_count),
            "height": random.normal(168, 10, subject_count).round(),
            "income": random.integers(20, 70, subject_count) * 1000,
            "y": random.integers(2, size=subject_count),
        }
    )
    visits = subjects.loc[subjects.index.repeat(visit_count)].reset_index(names="number")
    return visits.assign(pulse=random.normal(70, 9, len(visits))).sample(frac=1, random_state=seed)


def split_table(directory, table, **settings):
    dataset, _, memory = sorted_settings("table", "y", settings)
    return split(dataset, directory / "split", memory.bytes, table)


def assert_whole(stored, table, key):
    """No value of `key` is in two folds, or in a fold and the test rows."""
    parts = [stored.sample(part, len(table)) for part in ("train", "test")]
    folds = pd.concat(pd.Series(part.fold, part.columns["pulse"]) for part in parts)
    assert table.pulse.map(folds).groupby(np.asarray(key)).nunique().eq(1).all()


@pytest.mark.parametrize("seed", range(3))
def test_subjects_are_detected_from_several_columns(tmp_path, seed):
    table = make_visits(seed=seed)
    stored = split_table(tmp_path, table.drop(columns="number"))
    assert stored.info.units.kind == "subjects"
    assert_whole(stored, table, table.number)


def test_subjects_are_detected_though_one_column_changes_slowly(tmp_path):
    table = make_visits(300, 10)
    table["age"] += table.groupby("number").cumcount() // 4
    assert_whole(split_table(tmp_path, table.drop(columns="number")), table, table.number)


@pytest.mark.parametrize(
    ("subject_count", "visit_count", "single_count"), [(25, 40, 0), (200, 10, 700)]
)
def test_few_subjects_and_single_visits(tmp_path, subject_count, visit_count, single_count):
    singles = make_visits(single_count, 1, seed=1).eval("number = number + 1000")
    table = pd.concat([make_visits(subject_count, visit_count), singles], ignore_index=True)
    assert_whole(split_table(tmp_path, table.drop(columns="number")), table, table.number)


@pytest.mark.parametrize("visit_count", [3, 20, 80])
def test_subjects_are_detected_from_one_measurement(tmp_path, visit_count):
    table = make_visits(visit_count=visit_count)
    rows = table[["pulse", "y"]].assign(baseline=np.sin(table.number))
    assert_whole(split_table(tmp_path, rows), table, table.number)


@pytest.mark.parametrize("name", ["patient_id", "ID", "Subject", "nr", "hospital_record"])
def test_an_id_is_detected_and_left_out(tmp_path, name):
    table = make_visits()
    named = table.drop(columns="number").assign(**{name: table.number.map("p{}".format)})
    stored = split_table(tmp_path, named)
    assert stored.info.units.columns == [name]
    assert name in stored.info.left_out
    assert_whole(stored, table, table.number)


@pytest.mark.parametrize("settings", [{"drop": ["patient"]}, {"id": "patient"}, {"id": "row"}])
def test_an_id_that_is_no_feature_still_groups(tmp_path, settings):
    table = make_visits()[["number", "pulse", "y"]].rename(columns={"number": "patient"})
    stored = split_table(tmp_path, table.assign(row=range(len(table))), **settings)
    assert_whole(stored, table, table.patient)


def test_a_panel_is_detected_by_its_periods(tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"country": np.repeat([f"c{n}x" for n in range(25)], 12)})
    table = table.assign(year=np.tile(range(2000, 2012), 25), pulse=random.normal(size=300))
    table["y"] = random.normal(size=300)
    assert_whole(split_table(tmp_path, table), table, table.country)
    assert split_table(tmp_path, table, time="year").info.units is None


@pytest.mark.parametrize("settings", [{}, {"id": "row"}])
def test_spellings_of_a_group_are_one_group(tmp_path, settings):
    table = make_visits()
    spellings = ["{:04d}", "{}", "{}.0", " {} "]
    codes = [spellings[row % 4].format(number) for row, number in enumerate(table.number)]
    spelled = table.drop(columns="number").assign(clinic=codes, row=range(len(table)))
    assert_whole(split_table(tmp_path, spelled, group="clinic", **settings), table, table.number)


def test_duplicates_stay_whole_in_a_split_by_row_order(tmp_path):
    rows = make_visits(visit_count=1).drop(columns="number")
    stored = split_table(tmp_path, pd.concat([rows] * 2), split="time")
    train, test = (set(stored.sample(part, 999).columns["pulse"]) for part in ("train", "test"))
    assert (len(test), train & test) == (40, set())


def test_a_coin_toss_per_subject_scores_as_chance(caplog):
    table = make_visits(300).drop(columns="number")
    model = gdlib.fit(table, "y", verify=False)
    assert model.metrics["log_loss"] == pytest.approx(np.log(2), abs=0.03)
    assert "subjects, identified by" in caplog.text
    assert "`group: none`" in caplog.text
    assert gdlib.fit(table, "y", group="none", lambda_=1, verify=False).units is None


def make_ordinary_tables():
    random, count = np.random.default_rng(0), 3000
    levels = pd.DataFrame({name: random.choice(list("abcd"), count) for name in "uvw"})
    exact = levels.map("abcd".index) @ np.array([1.0, 4, 16])
    age, store = random.integers(18, 80, count), random.integers(40, size=count)
    noise, store_effect = random.normal(size=count), random.normal(size=40)[store]
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(count) // 40, "D")
    return {
        "few categories": levels.assign(y=1 * (exact + 20 * noise > 30)),
        "household size": pd.DataFrame({"household": 1 + age % 12, "y": age % 12 + noise}),
        "no noise": levels.assign(y=exact),
        "redundant columns": pd.DataFrame({"age": age, "born": 2024 - age, "y": age + noise}),
        "zip codes": pd.DataFrame(
            {"zip": 1000 + store, "latitude": np.sin(store), "y": store_effect + noise}
        ),
        "long series": pd.DataFrame({"store_id": np.arange(count) % 40, "day": days, "y": noise}),
        "many levels": pd.DataFrame(
            {"product": [f"p{n}" for n in random.integers(600, size=count)], "y": noise}
        ),
    }


@pytest.mark.parametrize("name", make_ordinary_tables())
def test_ordinary_ties_are_independent_rows(tmp_path, name):
    assert split_table(tmp_path, make_ordinary_tables()[name]).info.units is None


@pytest.mark.parametrize(("seed", "classes", "copies"), [(0, 0, 3), (1, 2, 2), (2, 3, 4)])
def test_duplicating_every_row_changes_nothing(seed, classes, copies):
    table = frame(*problem(250, 4, classes, seed))
    table = table.assign(x1=np.cbrt(table.x1), kind=["rare", *np.resize(list("abc"), 249)])
    once, repeated = (
        gdlib.fit(pd.concat([table] * count), "y", effects="curves", verify=False)
        for count in (1, copies)
    )
    assert repeated.encoding.terms == once.encoding.terms
    assert_allclose(repeated.decision_function(table), once.decision_function(table), atol=1e-5)
    assert repeated.metrics == pytest.approx(once.metrics, rel=1e-4)


def test_intervals_do_not_narrow_with_duplicates():
    table, new = frame(*problem(600, 3, 0))[:300], frame(*problem(600, 3, 0))[300:]
    models = [gdlib.fit(pd.concat([table] * 2), "y", lambda_=value) for value in (0.01, 1)]

    def measure_widths(rows):
        first, second = (Judged.of(m, scored_file(m, rows, EvaluateParams(), m)) for m in models)
        difference = differences(first, second)[0]
        return np.ptp(bootstrap_intervals(*first[:2])["rmse"]), difference.high - difference.low

    once, repeated = measure_widths(new), measure_widths(pd.concat([new] * 5))
    assert repeated[0] == pytest.approx(once[0], rel=0.2)
    assert repeated[1] == pytest.approx(once[1])


@pytest.mark.parametrize("family", ["ridge", "logistic", "poisson"])
def test_standard_errors_of_subjects_match_statsmodels(family):
    table = make_visits(60)
    summary = gdlib.fit(table, "y", group="number", family=family, lambda_=0, test_size=0).summary()
    twin = {"ridge": "Gaussian", "logistic": "Binomial", "poisson": "Poisson"}[family]
    X = sm.add_constant(table[["age", "height", "income", "pulse"]])
    expected = sm.GLM(table.y, X, getattr(sm.families, twin)()).fit(
        cov_type="cluster", cov_kwds={"groups": table.number.to_numpy()}, tol=1e-13
    )
    assert_allclose(summary.std_error, expected.bse, rtol=1e-5)
    assert set(summary.std_error_method) == {"cluster-robust"}
