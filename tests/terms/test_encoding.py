"""What becomes of columns, labels, weights and splits between a table and its model."""

import numpy as np
import pandas as pd
import pytest
from helpers import customers, frame, problem, project_for, read_json, referee
from numpy.testing import assert_allclose
from sklearn.preprocessing import StandardScaler

import gdlib
from gdlib.errors import GdlibError
from gdlib.steps.stored import prepared
from gdlib.tables import splitting
from gdlib.tables.splitting import TEST

TABLE = customers()


def fit(table, target=None, **settings):
    return gdlib.fit(
        table, target or table.columns[-1], **{"lambda_": 1, "test_size": 0} | settings
    )


def levels(model):
    return [term.level for term in model.encoding.categories[0].terms()]


def test_the_model_is_what_a_careful_person_would_build():
    numbers = TABLE[["spend", "age"]].assign(joined=(TABLE.joined - pd.Timestamp(0)).dt.days)
    scaled = StandardScaler().fit_transform(numbers.fillna(numbers.mean()))
    X = np.c_[scaled, TABLE.age.isna(), pd.get_dummies(TABLE[["city", "member"]].astype(str))]
    model = fit(TABLE)
    assert_allclose(
        model.predict_proba(TABLE), referee().fit(X, TABLE.churn).predict_proba(X), atol=1e-10
    )
    assert model.encoding.left_out == {"customer": "unique id"}


def test_useless_columns_are_left_out_with_a_reason_and_can_be_forced_in():
    random = np.random.default_rng(0)
    extra = {
        "seq": np.arange(1, 241),
        "order_id": random.permutation(10**6)[:240],
        "comment": [f"a remark on order {n} by someone" for n in range(240)],
        "always": 0.1,
        "nothing": np.nan,
        "year": np.arange(240),
    }
    table = pd.DataFrame(extra).join(TABLE)
    assert fit(table).encoding.left_out == {
        "seq": "row number",
        "order_id": "unique id",
        "comment": "free text",
        "customer": "unique id",
        "always": "constant",
        "nothing": "empty",
    }
    forced = fit(table, columns={"seq": "number", "always": "number"})
    assert forced.coefficients["seq"] != 0
    assert forced.coefficients["always"] == 0


def test_a_column_constant_in_training_does_not_upset_a_test_row():
    table = frame(*problem())
    model = fit(table.assign(rate=0.1), "y")
    assert model.encoding.left_out == {"rate": "constant"}
    assert_allclose(model.predict_proba(table.assign(rate=0.2)), fit(table).predict_proba(table))


@pytest.mark.parametrize("change", [lambda x: x * 1e-12, lambda x: x * 1e12, lambda x: x + 1.7e9])
@pytest.mark.parametrize("classes", [0, 2])
def test_units_and_offsets_leave_the_predictions(change, classes, here):
    table = frame(*problem(classes=classes)).assign(x0=np.arange(300.0))
    changed = table.assign(x0=change(table.x0))
    fit(changed).save("model.json")
    assert_allclose(
        gdlib.load("model.json").decision_function(changed),
        fit(table).decision_function(table),
        atol=1e-11,
    )


def test_rare_levels_are_pooled_and_with_no_pool_new_ones_are_neutral(caplog):
    table = TABLE.assign(city=["Oslo", "Rome", "Rome", *TABLE.city[3:]])
    assert levels(fit(table)) == ["Köln", "New York", "Paris", "(rare)"]
    table, model = TABLE, fit(TABLE)
    row = table.iloc[[5] * len(table)]
    average = model.decision_function(row.assign(city=table.city.to_numpy())).mean()
    assert_allclose(model.decision_function(row[:3].assign(city=["Lima", "Lima", None])), average)
    assert "'city': 3 values that training never saw" in caplog.text


@pytest.mark.parametrize(
    ("values", "settings", "expected"),
    [
        (["DE", "NA", "US"], {}, ["DE", "NA", "US"]),
        (["male", "NA", "female"], {}, ["female", "male", "(missing)"]),
        (["Y", "NA", "N"], {}, ["N", "Y", "(missing)"]),
        (["Basic", "None", "Gold"], {}, ["Basic", "Gold", "None"]),
        (["DE", "NA", "US"], {"na": "missing"}, ["DE", "US", "(missing)"]),
        (["007", "7", "7.0"], {"type": "category"}, ["007", "7"]),
        (["Yes", "Yes", " yes ", "No"], {}, ["No", "Yes"]),
        (["AA", "Aa", "aa"], {"match_case": True}, ["AA", "Aa", "aa"]),
        (["1", "2", "3+"], {}, ["1", "2", "3+"]),
    ],
)
def test_levels(values, settings, expected, here):
    table = pd.DataFrame({"kind": values * 20, "y": np.arange(20 * len(values)) % 7 > 3})
    table.to_csv("table.csv", index=False)
    table.to_parquet("table.parquet")
    csv, parquet = (
        fit(path, "y", columns={"kind": settings}) for path in ("table.csv", "table.parquet")
    )
    assert levels(csv) == expected
    assert csv.model_dump() == parquet.model_dump()


def test_a_class_named_none_is_a_class_and_rows_with_no_target_are_counted(caplog):
    table = TABLE.assign(churn=TABLE.churn.replace("no", "None"))
    table.loc[:3, "churn"] = None
    assert fit(table).labels == ["None", "yes"]
    assert "Dropped 4 rows with no target" in caplog.text


@pytest.mark.parametrize(("no", "yes"), [("stayed", "churned"), (1, 2), (-1, 1), (False, True)])
def test_the_positive_label_is_stored_and_can_be_swapped(no, yes, here):
    table = TABLE.assign(churn=np.where(TABLE.churn == "yes", yes, no))
    fits = []
    for positive in (None, str(no)):
        project_for(table, {"positive": positive}, {"lambda": 1})
        fits.append((gdlib.load("models/m.json"), read_json("metrics/evaluate/m.json")["auc"]))
    (usual, auc), (swapped, swapped_auc) = fits
    assert (usual.positive, swapped.positive) == (str(yes).lower(), str(no).lower())
    assert_allclose(usual.weights, -swapped.weights, atol=1e-12)
    assert auc == swapped_auc
    assert set(usual.predict(table)) == {no, yes}


def test_the_family_follows_the_target():
    table = frame(*problem(classes=3))
    assert fit(table).family == "ridge"
    assert fit(table, family="logistic").labels == ["0", "1", "2"]
    with pytest.raises(GdlibError, match="needs a target of numbers"):
        fit(TABLE.assign(churn="no"), family="ridge")


@pytest.mark.parametrize("leak", ["number", "level", "blank"])
def test_a_giveaway_is_named(leak, caplog):
    left = TABLE.churn == "yes"
    column = {
        "number": left * 9 + TABLE.spend / 1e4,
        "level": left.map({True: "closed", False: "open"}),
        "blank": TABLE.spend.where(left),
    }[leak]
    fit(TABLE.assign(status=column), "churn")
    assert caplog.text.count("all but gives") == 1
    assert "'status' all but gives 'churn' away" in caplog.text


@pytest.mark.parametrize("target", ["churn", "spend", "city"])
def test_integer_weights_equal_repeated_rows(target, here):
    table = TABLE.drop(columns="customer")
    table = table[[*table.columns.drop(target), target]]
    counts, results = np.arange(240) % 4, []
    for rows, settings in (
        (table.assign(n=counts)[["n", *table]], {"weight": "n"}),
        (table.loc[table.index.repeat(counts)], {}),
    ):
        project_for(rows, {"test_path": "table.csv", **settings}, {"lambda": 0.5})
        results.append((gdlib.load("models/m.json"), read_json("metrics/evaluate/m.json")))
    (weighted, scores), (repeated, expected) = results
    assert_allclose(weighted.encoding.deviations, repeated.encoding.deviations, rtol=1e-12)
    assert_allclose(weighted.weights, repeated.weights, rtol=1e-8)
    assert list(scores.values())[:3] == pytest.approx(list(expected.values())[:3])


@pytest.mark.parametrize(
    ("weight", "message"),
    [(-1, "row 1, column 'n'"), (np.nan, "must be a number"), (0, "Every row")],
)
def test_bad_weights_are_refused(weight, message):
    with pytest.raises(GdlibError, match=message):
        fit(TABLE.assign(n=weight), "churn", weight="n")


def test_balanced_classes_are_weights():
    weights = 1 / TABLE.churn.map(TABLE.churn.value_counts(normalize=True)) / 2
    by_hand = fit(TABLE.assign(n=weights), "churn", weight="n")
    assert_allclose(fit(TABLE, class_weight="balanced").weights, by_hand.weights, rtol=1e-9)


def test_changing_the_test_rows_leaves_the_model_file(here):
    table = TABLE.drop(columns="customer")
    project_for(table, last="train")
    before = read_json("models/m.json")
    tested = table.spend.isin(prepared("d")[0].sample("test", 999).columns["spend"])
    table.loc[tested, ["spend", "age", "city"]] = 1e9, np.nan, "Lima"
    project_for(table)
    assert tested.sum() == 48
    assert read_json("models/m.json") == before
    assert 1000 < read_json("metrics/evaluate/m.json")["log_loss"] < np.inf


def test_stratified_splits_keep_the_shares():
    classes = (np.arange(1000) < 50) * 1
    parts = splitting.at_random(classes, 0.2, 5, seed=0)
    assert [classes[parts == part].sum() for part in (TEST, *range(5))] == [10, 8, 8, 8, 8, 8]
    assert (parts != splitting.at_random(classes, 0.2, 5, seed=1)).any()


def test_groups_stay_together_and_time_runs_forward():
    groups = np.random.default_rng(0).integers(40, size=500)
    by_group = pd.Series(splitting.by_group(groups, groups % 2, 0.25, 3, seed=0)).groupby(groups)
    assert (by_group.nunique() == 1).all()
    assert (by_group.first() == TEST).sum() == 10
    periods = pd.Series(groups).groupby(splitting.by_time(groups, 0.25, 3) % 5)
    assert (periods.max().to_numpy()[:-1] < periods.min().to_numpy()[1:]).all()
    train, test = splitting.fold_tables("time", 3)
    assert all(
        np.flatnonzero(a).max() < np.flatnonzero(b).min()
        for a, b in zip(train.T, test.T, strict=True)
    )


def test_group_and_time_columns_reach_the_split(here):
    table = TABLE.assign(shop=np.arange(240) % 20)[["shop", *TABLE]]
    project_for(table, {"time": "joined"})
    days = [prepared("d")[0].sample(part, 999).columns["joined"] for part in ("train", "test")]
    assert days[0].max() < days[1].min()
    project_for(table, {"group": "shop"})
    tested = table.spend.isin(prepared("d")[0].sample("test", 999).columns["spend"])
    assert not set(table.shop[tested]) & set(table.shop[~tested])
    assert "shop" not in gdlib.load("models/m.json").coefficients


def test_a_blank_does_not_hide_a_row_number_or_an_id():
    ids = np.random.default_rng(0).permutation(240) + 5000.0
    table = TABLE.assign(seq=np.r_[np.nan, 1:240], order_id=np.r_[np.nan, ids[1:]])
    left_out = fit(table, "churn").encoding.left_out
    assert (left_out["seq"], left_out["order_id"]) == ("row number", "unique id")


def test_full_width_letters_are_the_same_level():
    table = TABLE.assign(city=["\uff30aris", *TABLE.city[1:]])
    assert levels(fit(table)) == ["Köln", "New York", "Paris"]


def test_eight_digits_are_a_date_only_if_every_cell_is_one():
    compact = TABLE.joined.dt.strftime("%Y%m%d").astype(int)
    assert fit(TABLE.assign(joined=compact)).coefficients == pytest.approx(fit(TABLE).coefficients)
    amounts = fit(TABLE.assign(joined=compact.where(compact.index != 200, 20211301)))
    assert amounts.encoding.numbers[-1].type == "number"


def test_the_bins_of_pandas_are_levels():
    model = fit(TABLE.assign(age=pd.cut(TABLE.age, [0, 40, 99])))
    assert levels(model) == ["(0, 40]", "(40, 99]", "(missing)"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"family": "ridge"}, "needs a target of numbers, but 'churn' holds"),
        ({"time": "city"}, "needs dates or numbers, but 'city' holds"),
        ({"weight": "city"}, "must be numbers, but 'city' holds"),
    ],
)
def test_a_column_of_words_cannot_play_the_part_of_numbers(settings, message):
    with pytest.raises(GdlibError, match=message):
        fit(TABLE, **settings)


def test_the_term_that_separates_the_labels_is_named():
    table = TABLE.assign(churn=TABLE.churn.where(TABLE.age.notna(), "no"))
    with pytest.raises(GdlibError, match=r"fastest to grow: 'age \(missing\)'\.$"):
        fit(table, lambda_=0)
