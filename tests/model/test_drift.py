import numpy as np
import pandas as pd
import pytest
from formats.make_format_2 import generate_table
from helpers import ROOT, customers
from typer.testing import CliRunner

import gdlib
from gdlib.cli import app
from gdlib.model.drift import drift_of
from gdlib.params import PredictParams


def alarms(model, table):
    found = drift_of(model, table, PredictParams())
    return [each.name or "scores" for each in [*found.columns, found.scores] if each.has_drifted]


def population(rows, seed):
    random = np.random.default_rng(seed)
    gains = random.lognormal(7, 1, rows) * (random.random(rows) < 0.1)
    shops = pd.Series(random.zipf(1.4, rows) % 3000).map("s{}".format)
    return customers(rows, seed).assign(
        gains=gains, shop=shops, rate=random.integers(9, size=rows) / 10
    )


@pytest.fixture(scope="module")
def model():
    return gdlib.fit(population(3000, 0), "churn", verify=False)


@pytest.mark.parametrize(("rows", "samples"), [(1, 40), (25, 60), (1000, 40), (150_000, 1)])
def test_fresh_samples_pass(model, rows, samples):
    assert sum(bool(alarms(model, population(rows, 1 + n))) for n in range(samples)) <= samples / 40


@pytest.mark.slow
def test_a_large_sample_passes_a_model_of_few_rows():
    new = population(20_000, 99)
    models = (gdlib.fit(population(80, n), "churn", lambda_=0.1, verify=False) for n in range(20))
    assert sum(bool(alarms(model, new)) for model in models) <= 1


def test_order_rounding_and_later_dates_are_no_drift(model):
    new = population(70_000, 1).sort_values("spend").astype({"rate": "float32"})
    assert not alarms(model, new)
    assert "joined" not in alarms(model, new.assign(joined=pd.Timestamp("2023-08-01")))


@pytest.mark.parametrize(
    ("column", "change"),
    [
        ("spend", lambda t: t.spend * 1.6),
        ("spend", lambda t: t.spend / 100),
        ("gains", lambda t: t.gains * 100),
        ("gains", lambda t: 0),
        ("age", lambda t: np.nan),
        ("city", lambda t: None),
        ("city", lambda t: t.city.where(t.index % 3 > 0, "Paris")),
        ("city", lambda t: t.city.where(t.index % 10 > 0, "Lima")),
        ("shop", lambda t: t.shop + "x"),
        ("joined", lambda t: pd.Timestamp("1970-01-01")),
    ],
)
def test_changes_are_caught_and_named(model, column, change):
    found = alarms(model, population(500, 1).assign(**{column: change}))
    assert [name for name in found if name != "scores"] == [column]


def test_the_command_ranks_columns_by_their_effect(model, cli):
    model.save("model.json")
    new = population(500, 1)
    new.to_csv("same.csv", index=False)
    assert "resemble" in cli("drift", "model.json", "same.csv")
    new.assign(rate=new.rate * 2, spend=new.spend * 2).to_csv("other.csv", index=False)
    assert "in 'spend', 'rate', and in the scores" in cli(
        "drift", "model.json", "other.csv", ok=False
    )
    new.drop(columns="age").to_csv("less.csv", index=False)
    assert "lacks 'age'" in cli("drift", "model.json", "less.csv", ok=False)
    assert "Train it again" in cli(
        "drift", ROOT / "tests/formats/model-1.json", "same.csv", ok=False
    )


@pytest.mark.parametrize(
    ("file", "target"),
    [
        ("titanic_train.csv", "Survived"),
        ("penguins.csv", "species"),
        ("prostate.csv", "lpsa"),
        ("Telco-Customer-Churn.csv", "Churn"),
    ],
)
@pytest.mark.slow
def test_held_out_halves_of_public_tables_pass(reference, file, target):
    table, raised = pd.read_csv(reference / file), 0
    for seed in range(10):
        half = table.sample(frac=0.5, random_state=seed)
        model = gdlib.fit(half, target, effects="linear", verify=False)
        raised += bool(alarms(model, table.drop(half.index)))
    assert not raised


@pytest.mark.slow
def test_time_may_move_on_but_names_excuse_nothing_else():
    def rows(days, seed):
        random, count = np.random.default_rng(seed), len(days)
        table = pd.DataFrame({"date": pd.Timestamp("2022-01-01") + pd.to_timedelta(days, "D")})
        table["season"] = table.date.dt.quarter.map("q{}".format)
        table["week"], table["time"] = days // 7, random.exponential(60, count)
        table["yearly_income"] = random.normal(2000, 300, count)
        return table.assign(y=days / 100 + table.time / 60 + random.normal(size=count))

    model, new = gdlib.fit(rows(np.arange(1460) // 2, 0), "y"), rows(730 + np.arange(300) // 10, 1)
    assert not alarms(model, new)
    changes = {"season": None, "week": new.week * 1000, "time": new.time * 5}
    for name, values in (changes | {"yearly_income": new.yearly_income * 2}).items():
        assert alarms(model, new.assign(**{name: values}))[0] == name


def test_the_exposure_is_watched_too():
    table = population(900, 0).assign(years=lambda t: t.rate + 0.1, y=lambda t: t.index % 3)
    model = gdlib.fit(table, "y", family="poisson", exposure="years", lambda_=9, verify=False)
    assert not alarms(model, table)
    assert alarms(model, table.assign(years=table.rate * 12)) == ["years"]


def test_rows_that_training_dropped_raise_no_alarm():
    table = population(3000, 0)
    table.loc[:150, ["churn", "spend", "city"]] = None
    model = gdlib.fit(table, "churn", lambda_=1, verify=False)
    assert not alarms(model, table.drop(columns="churn"))
    assert alarms(model, table.assign(spend=table.spend * 2))[0] == "spend"


def fit_linear(table, **settings):
    return gdlib.fit(table, "y", lambda_=0.01, verify=False, **settings)


def add_target(table, seed=0):
    noise = np.random.default_rng(seed).normal(size=len(table))
    return table.assign(y=table.x + noise)


def generate_plain_table(row_count, seed, **columns):
    x = np.random.default_rng(seed).normal(50, 10, row_count).round(1)
    return add_target(pd.DataFrame({"x": x, **columns}), seed + 100)


@pytest.mark.parametrize("is_selective", [False, True])
def test_rows_without_a_target_are_summarised(is_selective):
    table, new = generate_plain_table(3000, 0), generate_plain_table(3000, 1)
    is_missing = table.x > 55 if is_selective else table.index % 10 < 4
    model = fit_linear(table.assign(y=table.y.mask(is_missing)))
    assert not alarms(model, new)
    assert alarms(model, new.assign(x=new.x.where(new.index % 5 > 0, new.x * 1000)))[0] == "x"


@pytest.mark.parametrize("name", ["time", "day", "season", "shift"])
@pytest.mark.parametrize("order", ["random", "cyclic", "sorted"])
@pytest.mark.parametrize("has_dates", [False, True])
def test_a_replaced_category_drifts_whatever_its_name(name, order, has_dates):
    levels = np.resize(["early", "middle", "late", "night"], 400)
    orders = {"random": np.random.default_rng(0).permutation(levels), "sorted": np.sort(levels)}
    table = generate_plain_table(400, 0, **{name: orders.get(order, levels)})
    if has_dates:
        table["logged"] = pd.date_range("2021-01-01", periods=400)
    model = fit_linear(table)
    assert not alarms(model, table)
    assert alarms(model, table.assign(**{name: table[name].str[0]}))[0] == name


@pytest.mark.parametrize("is_sorted", [False, True])
def test_dates_that_do_not_advance_drift(is_sorted):
    days = np.random.default_rng(0).integers(-9000, 11_000, 800)
    born = pd.to_datetime(np.sort(days) if is_sorted else days, unit="D")
    table = generate_plain_table(800, 0, born=born)
    model = fit_linear(table)
    assert not alarms(model, table)
    changes = [
        pd.Timestamp("1970-01-01"),
        pd.Timestamp("2199-12-31"),
        born - pd.Timedelta(days=3000),
    ]
    if not is_sorted:
        changes += [pd.Timestamp("2026-01-01"), born + pd.Timedelta(days=5000)]
    for values in changes:
        assert alarms(model, table.assign(born=values)) == ["born"]


@pytest.mark.parametrize(
    ("trained", "advanced", "broken"),
    [
        (np.arange(600), 600 + np.arange(200), 60_000 + np.arange(200)),
        (np.arange(600)[::-1] // 20, np.full(200, 31), np.zeros(200)),
        (np.resize(np.arange(2011, 2021), 600), np.full(200, 2021), np.full(200, 2011)),
        (np.repeat(["FY2021", "FY2022", "FY2023"], 200), ["FY2024"] * 200, ["unknown"] * 200),
    ],
)
def test_a_column_that_advances_is_excused_whatever_its_name(trained, advanced, broken):
    model = fit_linear(generate_plain_table(600, 0, c7=trained), group="none")
    assert not alarms(model, generate_plain_table(200, 1, c7=advanced))
    assert alarms(model, generate_plain_table(200, 1, c7=broken)) == ["c7"]


@pytest.mark.parametrize("factor", [1.3, 3, 12])
def test_a_measurement_that_the_file_is_sorted_by_is_not_excused(factor):
    table = generate_plain_table(600, 0).sort_values("x")
    assert alarms(fit_linear(table), table.assign(x=table.x * factor)) == ["x"]


@pytest.mark.parametrize("values", [[1, 2, 3, 4], [0, 0.25, 1 / 3, 1], [0, 0, 0, 700]])
@pytest.mark.parametrize("error", [1e-4, -1e-4])
def test_rounding_errors_in_a_discrete_column_are_no_drift(values, error):
    table = add_target(pd.DataFrame({"x": np.random.default_rng(0).choice(values, 2000)}))
    model = fit_linear(table)
    assert not alarms(model, table.assign(x=table.x + error))
    assert alarms(model, table.assign(x=table.x + max(values)))[0] == "x"


def test_special_codes_are_compared_as_levels():
    table = generate_plain_table(2000, 0)
    table.loc[::10, "x"], table.loc[1::10, "x"] = -9999, -8888
    model = fit_linear(table)
    assert model.profile.numbers["x"].cuts[0] > 0
    assert not alarms(model, table)
    for replacement in (-9999, np.nan):
        new = table.replace({"x": {-8888: replacement}})
        (finding,) = drift_of(model, new, PredictParams()).columns
        assert finding.has_drifted
        assert finding.change.label in ("code -8888", "blank")


def generate_panel(seed, subject_count=60, visit_count=20):
    """`x`, `site` and `doctor` belong to the subject, `level` partly, and `noise` not at all."""
    random = np.random.default_rng(seed)
    sizes = random.poisson(visit_count - 1, subject_count) + 1
    subjects = pd.DataFrame(
        {
            "patient": [f"p{seed}-{n}" for n in range(subject_count)],
            "x": random.normal(size=subject_count),
            "site": random.choice(list("abcd"), subject_count),
            "doctor": [f"dr {n}" for n in random.integers(subject_count, size=subject_count)],
            "level": random.normal(size=subject_count),
            "y": random.normal(size=subject_count),
        }
    )
    table = subjects.loc[subjects.index.repeat(sizes)].reset_index(drop=True)
    noise = random.normal(size=(3, len(table)))
    return table.assign(level=table.level + noise[0], noise=noise[1], y=table.y + noise[2] / 5)


def generate_anonymous_panel(seed):
    return generate_panel(seed, 150, 10).drop(columns=["patient", "doctor"])


def generate_duplicates(seed):
    table = generate_panel(seed, 300, 1).drop(columns=["patient", "doctor"])
    return table.loc[table.index.repeat(8)].reset_index(drop=True)


def generate_weighted_rows(seed):
    table = generate_panel(seed, 300, 1).drop(columns=["patient", "doctor"])
    return table.assign(count=np.random.default_rng(seed).geometric(0.1, len(table)))


def generate_skewed_panel(seed):
    """The subjects with the most rows have the largest `x`."""
    table = generate_panel(seed, 150, 1)
    table = table.loc[table.index.repeat(np.ceil(4 * np.exp(table.x)).astype(int))]
    noise = np.random.default_rng(seed).normal(size=len(table))
    return table.reset_index(drop=True).assign(noise=noise)


DEPENDENT_TABLES = {
    "skewed group": (generate_skewed_panel, {"group": "patient"}),
    "group": (generate_panel, {"group": "patient"}),
    "detected id": (generate_panel, {}),
    "detected key": (generate_anonymous_panel, {}),
    "duplicates": (generate_duplicates, {}),
    "frequencies": (generate_weighted_rows, {"weight": "count"}),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", DEPENDENT_TABLES)
def test_dependent_rows_raise_few_false_alarms(kind):
    generate, settings = DEPENDENT_TABLES[kind]
    results = []
    for seed in range(0, 100, 10):
        model = fit_linear(generate(seed), **settings)
        assert model.units is not None
        for new in map(generate, range(seed + 1, seed + 4)):
            results.append(bool(alarms(model, new)))
            anonymous = new.drop(columns=["patient", "count"], errors="ignore")
            results.append(bool(alarms(model, anonymous)))
    assert np.mean(results) < 0.05


@pytest.mark.parametrize("kind", DEPENDENT_TABLES)
def test_dependent_rows_still_show_drift(kind):
    generate, settings = DEPENDENT_TABLES[kind]
    model, new = fit_linear(generate(0), **settings), generate(1)
    assert "noise" in alarms(model, new.assign(noise=new.noise + 0.8))
    assert "x" in alarms(model, new.assign(x=new.x * 100))
    assert "x" in alarms(model, new.assign(x=9.0, site="a", level=0.0, noise=0.0))


def test_blank_groups_count_as_units_of_the_training_size():
    model = fit_linear(generate_panel(0), group="patient")
    assert not any(alarms(model, generate_panel(n).assign(patient=None)) for n in range(1, 6))


def test_a_table_of_counts_is_compared_as_its_expanded_rows():
    cells = pd.DataFrame({"x": [0, 0, 1, 1, 2, 2], "y": ["no", "yes"] * 3})
    counts = cells.assign(count=[900, 300, 200, 200, 40, 60])
    model = fit_linear(counts, weight="count")
    assert not alarms(model, counts)
    assert not alarms(model, cells.loc[cells.index.repeat(counts["count"])])
    assert alarms(model, counts.assign(count=[700, 200, 350, 350, 40, 60]))[0] == "x"
    with pytest.raises(gdlib.GdlibError, match="is not a weight of 0 or more"):
        alarms(model, counts.assign(count=-1))


@pytest.mark.parametrize("is_binomial", [False, True])
def test_counts_without_a_target_are_summarised(is_binomial):
    table = pd.DataFrame({"x": range(6), "count": [200, 300, 400, 500, 900, 900]})
    y = [0.25, 0.4, 0.5, 0.8] if is_binomial else ["no", "yes"] * 2
    settings = {"family": "logistic"} if is_binomial else {}
    model = fit_linear(table.assign(y=[*y, None, None]), weight="count", **settings)
    assert not alarms(model, table)
    assert alarms(model, table[:4])[0] == "x"


def test_cuts_hold_no_single_row():
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "x": random.lognormal(11, 0.5, 240).round(),
            "ratio": random.normal(size=240),
            "born": random.integers(-9000, 11_000, 240),
        }
    )
    dates = pd.to_datetime(table.born, unit="D")
    model = fit_linear(add_target(table).assign(born=dates), test_size=0)
    for name, distribution in model.profile.numbers.items():
        values, cuts = table[name].to_numpy(), np.array(distribution.cuts)
        assert len(cuts) >= 10
        assert not np.isclose(cuts[:, None], values, rtol=1e-6, atol=0).any()
        assert min(np.diff(distribution.below)) >= 3
        assert min(values.min() - cuts[0], cuts[-1] - values.max()) > 1e-3 * np.ptp(values)


@pytest.mark.parametrize("name", ["linear", "pairs", "classes", "poisson"])
def test_format_2_profiles_still_detect_drift(name):
    model, new = gdlib.load(ROOT / f"tests/formats/format-2/{name}.json"), generate_table(600, 5, 1)
    assert not alarms(model, new)
    assert alarms(model, new.assign(income=new.income * 2))[0] == "income"
    assert "seen" in alarms(model, new.assign(seen="2021-09-01T00:00:00Z"))


def test_exit_codes_separate_drift_from_errors(model, here, monkeypatch):
    def get_exit_code(*arguments):
        return CliRunner().invoke(app, ["drift", *arguments]).exit_code

    model.save("model.json")
    new = population(300, 1)
    new.to_csv("same.csv", index=False)
    new.assign(spend=new.spend * 9).to_csv("other.csv", index=False)
    new[:0].to_csv("empty.csv", index=False)
    new.drop(columns="age").to_csv("less.csv", index=False)
    assert [get_exit_code("model.json", name) for name in ("same.csv", "other.csv")] == [0, 1]
    for name in ("absent.csv", "empty.csv", "less.csv"):
        assert get_exit_code("model.json", name) == 2
    assert get_exit_code("absent.json", "same.csv") == get_exit_code("same.csv", "same.csv") == 2
    monkeypatch.setattr("gdlib.steps.watch.drift_of", lambda *_: 1 / 0)
    assert get_exit_code("model.json", "same.csv") == 2
