"""What a reader takes the coefficient table, the metrics and the model file to say is true."""

import json
import re
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import ROOT, customers, frame, problem, project_for, read_json
from numpy.testing import assert_allclose
from scipy.special import logit
from sklearn import metrics

import gdlib
from gdlib import pipeline
from gdlib.errors import GdlibError
from gdlib.steps.stored import prepared

TABLE = customers(600).drop(columns="customer")
COMMONEST = TABLE.city.mode()[0]


def fit(table, target="churn", **settings):
    return gdlib.fit(table, target, **{"lambda_": 1, "test_size": 0} | settings)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("penalty", "chosen", "reference"),
    [(5, None, COMMONEST), (5, "paris", "Paris"), (0, None, "Köln"), (0, "paris", "Paris")],
)
def test_an_odds_ratio_is_that_of_going_from_the_reference(penalty, chosen, reference, intercept):
    table = TABLE[["member", *TABLE.columns.drop("member")]]
    columns = {"city": {"reference": chosen}}
    model = fit(table, lambda_=penalty, columns=columns, intercept=intercept)
    summary, row = model.summary(), TABLE[1:2]
    for city in TABLE.city.unique():
        before, after = (model.predict_proba(row.assign(city=c))[0, 1] for c in (reference, city))
        term = summary.loc[f"city={city}"]
        assert term.reference == reference
        assert term.odds_ratio == pytest.approx(np.exp(logit(after) - logit(before)))
    values = {"(intercept)": 1, "spend": row.spend.item(), "age": row.age.item()}
    values |= {"joined": (row.joined.item() - pd.Timestamp(0)).days, f"city={row.city.item()}": 1}
    values |= {f"member={str(row.member.item()).lower()}": 1}
    score = sum(summary.coefficient.get(term, 0) * value for term, value in values.items())
    assert score == pytest.approx(model.decision_function(row)[0])
    assert np.isnan(summary.odds_ratio["member=true"]) == (not penalty and not intercept)


@pytest.mark.parametrize("chosen", [None, "Paris"])
def test_with_several_classes_the_odds_are_against_a_named_class(chosen):
    model = fit(TABLE, "city", columns={"city": {"reference": chosen}})
    term = model.summary().loc["age"]
    assert set(term.reference_class) == {chosen or COMMONEST}
    young, old = (model.predict_proba(TABLE[:1].assign(age=age))[0] for age in (30, 31))
    change = old / young
    assert_allclose(term.odds_ratio, change / change[model.labels.index(chosen or COMMONEST)])


def test_fold_deviations_are_those_of_the_contrasts(here):
    project_for(TABLE, model={"lambda": [3]}, last="train")
    summary = gdlib.load("models/m.json").summary()
    rows = gdlib.TableDataset("d")
    X, y = (np.array(part) for part in zip(*rows.__getitems__(range(len(rows))), strict=True))
    fold = prepared("d")[0].sample("train", 999).fold
    fits = np.array(
        [
            gdlib.LogisticRegression(C=1 / 3).fit(X[fold != n], y[fold != n]).coef_[0]
            for n in range(5)
        ]
    )
    contrast = fits[:, rows.terms.index("member=true")] - fits[:, rows.terms.index("member=false")]
    assert summary.fold_deviation["member=true"] == pytest.approx(contrast.std(ddof=1), rel=1e-3)


def test_a_reference_is_an_option_is_written_by_init_and_must_exist(cli):
    TABLE.to_csv("table.csv", index=False)
    cli("init", "p", "--data", "table.csv", "--target", "churn", "--reference", "city=Paris")
    assert re.search(r"city: .*reference: Paris", Path("p/params.yaml").read_text("utf-8"))
    with pytest.raises(GdlibError, match="Did you mean 'Paris'"):
        fit(TABLE, columns={"city": {"reference": "Pariss"}})
    with pytest.raises(GdlibError, match="is for categories"):
        fit(TABLE, columns={"age": {"reference": "30"}})


def test_terms_are_ranked_by_how_far_they_move_the_scores(here):
    X, y = problem(1000, 1, 0)
    table = frame(X, y + 3 * X[:, 0]).assign(kind=["odd"] * 3 + ["usual"] * 997)
    table.loc[:2, "y"] += 10
    summary = fit(table, "y", lambda_=1e-6, report="page.html").summary()
    assert summary.standardized["kind=odd"] > summary.standardized["x0"]
    for term, values in (("x0", table.x0), ("kind=odd", table.kind == "odd")):
        assert summary.importance[term] == pytest.approx(np.std(summary.coefficient[term] * values))
    shown = re.findall("<tr><td>(.*?)</td>", Path("page.html").read_text("utf-8"))
    assert shown == ["(intercept)", "x0", "kind=odd", "kind=usual"]


@pytest.mark.parametrize("penalty", [0, 1])
def test_no_term_rests_on_fewer_rows_than_min_count(penalty):
    table = TABLE.astype({"member": object})
    table.loc[1, ["city", "spend"]] = "Oslo", np.nan
    table.loc[2:3, "member"] = None
    model = fit(table, lambda_=penalty)
    assert list(model.coefficients) == list(fit(TABLE).coefficients)
    # Those rows are trained as they are scored, so at the optimum the residuals still sum to 0.
    assert model.predict_proba(table)[:, 1].sum() == pytest.approx((table.churn == "yes").sum())
    assert len(fit(table, min_count=1).coefficients) == len(model.coefficients) + 3


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_no_output_holds_the_text_of_a_cell_that_is_not_a_term(class_weight, here, caplog):
    source = np.array(["direct" if n % 5 > 1 else f"person{n}@example.org" for n in range(600)])
    source[1] = source[0].upper()
    table = TABLE.assign(source=source, churn=np.where(np.arange(600) % 11, "no", "yes"))
    project_for(table[["source", *TABLE]], {"class_weight": class_weight})
    pipeline.explain("m")
    pipeline.report()
    for folder in ("models", "metrics", "reports", "plots", "data/encoding", "data/report"):
        for path in Path(folder).rglob("*.*"):
            assert "@example" not in path.read_text("utf-8").lower()
    model, row = gdlib.load("models/m.json"), table[:1]
    new, direct = (model.decision_function(row.assign(source=s))[0] for s in ("a@b.c", "direct"))
    terms = model.coefficients
    assert new - direct == pytest.approx(terms["source=(rare)"] - terms["source=direct"])
    assert "'source': 1 values that training never saw" in caplog.text


def test_aliased_terms_are_named_and_left_out(caplog, here):
    table = TABLE.dropna().assign(
        total=lambda t: (t.spend + 0.1 * t.age).round(2),
        abroad=lambda t: np.where(t.city == "Köln", "no", "yes"),
    )
    model = fit(table, lambda_=0, report="page.html")
    assert model.aliased == ["total", "abroad=yes"]
    assert "determine them: 'total', 'abroad=yes'" in caplog.text
    assert "determine them: <b>total</b>" in Path("page.html").read_text("utf-8")
    summary, plain = model.summary(), fit(TABLE.dropna(), lambda_=0).summary()
    assert (
        summary.loc[model.aliased, ["coefficient", "odds_ratio", "std_error"]].isna().all(axis=None)
    )
    pd.testing.assert_frame_equal(summary.loc[plain.index], plain, rtol=1e-7)


@pytest.mark.parametrize("target", ["churn", "spend"])
def test_standard_errors_match_statsmodels(target):
    table = TABLE.dropna().drop(columns="joined").assign(n=lambda t: 1 + np.arange(len(t)) % 3)
    summary = fit(table, target, lambda_=0, weight="n").summary().dropna()
    repeated = table.loc[table.index.repeat(table.n)].drop(columns="n")
    y = repeated.pop(target)
    X = sm.add_constant(pd.get_dummies(repeated.astype({"member": str}), drop_first=True) * 1.0)
    theirs = sm.OLS(y, X).fit() if target == "spend" else sm.Logit(y == "yes", X).fit(disp=0)
    assert_allclose(summary.coefficient, theirs.params, rtol=1e-7)
    assert_allclose(summary.std_error, theirs.bse, rtol=1e-7)
    assert_allclose(summary.p_value, theirs.pvalues, rtol=1e-6)
    assert_allclose(summary[["ci_low", "ci_high"]], theirs.conf_int(), rtol=1e-7)


@pytest.mark.parametrize("column", ["spend", "city"])
def test_the_error_on_separation_names_a_min_count_that_works(column):
    table = TABLE.copy()
    table.loc[table.index[table.churn == "no"][:7], column] = None
    with pytest.raises(GdlibError, match=r"`min_count` to 8\b.*\(missing\)'\.$"):
        fit(table, lambda_=0)
    assert fit(table, lambda_=0, min_count=8).penalty == 0


def test_class_weights_reach_no_test_metric_and_no_tuned_threshold(here, caplog):
    X, _ = problem(4000)
    table = frame(X, (2 * X[:, 0] + np.random.default_rng(1).logistic(size=4000) > 5) * 1)
    test = table[3000:]
    test.to_csv("test.csv", index=False)
    dataset = {"test_path": "test.csv", "class_weight": "balanced"}
    project_for(table[:3000], dataset, {"lambda": 1})
    model = gdlib.load("models/m.json")
    counts = [cell["rows"] for cell in read_json("plots/confusion/m.json")]
    assert counts == metrics.confusion_matrix(test.y, model.predict(test)).ravel().tolist()
    assert read_json("metrics/evaluate/m.json")["log_loss"] == pytest.approx(
        metrics.log_loss(test.y, model.predict_proba(test))
    )
    assert model.class_weight == "balanced"
    assert "not calibrated" in caplog.text
    assert "worse than guessing" not in caplog.text

    project_for(table[:3000], dataset, {"lambda": 1, "threshold": "f1"})
    tuned = gdlib.load("models/m.json")
    assert metrics.f1_score(test.y, tuned.predict(test)) > 0.1 + metrics.f1_score(
        test.y, model.predict(test)
    )


@pytest.mark.parametrize("classes", [0, 2])
def test_a_model_worse_than_guessing_says_so_and_names_the_far_column(classes, here, caplog):
    table = frame(*problem(classes=classes))
    table[200:].to_csv("test.csv", index=False)
    fit(table[:200], "y", test_path="test.csv", report="page.html")
    assert "worse than guessing" not in caplog.text + Path("page.html").read_text("utf-8")
    table.loc[200:205, "x2"] = [1e4, -1e4] * 3
    table[200:].to_csv("test.csv", index=False)
    fit(table[:200], "y", test_path="test.csv", report="page.html")
    assert re.search(r"worse than guessing.* test values of 'x2' lie far", caplog.text)
    page = Path("page.html").read_text("utf-8")
    assert page.index("worse than guessing") < page.index('<div class="cards">')


@pytest.mark.parametrize("lambdas", [[100], [10, 1000], [0, 1]])
def test_the_report_draws_any_sweep_without_a_warning(lambdas, here):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        fit(TABLE, lambda_=lambdas, select="one_se", report="page.html")
    assert "Validation curve" in Path("page.html").read_text("utf-8")


def test_many_classes_are_predicted_in_bounded_memory():
    classes = np.arange(600) % 100
    model = fit(
        pd.DataFrame({"x": classes / 10, "y": classes}), "y", family="logistic", verify=False
    )
    new = pd.DataFrame({"x": np.linspace(0, 10, 200_000)})
    tracemalloc.start()  # scoring is all NumPy, which it sees
    predicted = model.predict(new)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < len(new) * 100 * 8 / 4
    assert (predicted[::1000] == model.predict_proba(new[::1000]).argmax(1)).all()


@pytest.mark.parametrize("name", ["pooled", "unpenalised", "classes"])
def test_format_1_scores_exactly_as_it_did_also_after_saving_it_again(name, here):
    formats = ROOT / "tests/formats"
    gdlib.load(formats / f"model-1-{name}.json").save("again.json")
    assert read_json("again.json")["format"] == 3
    for path in (formats / f"model-1-{name}.json", "again.json"):
        model = gdlib.load(path)
        scores = model.decision_function(formats / "new-rows.csv")
        assert_allclose(scores, read_json(formats / "model-1-scores.json")[name], rtol=1e-14)
        assert model.summary().coefficient.notna().all()


def test_a_damaged_file_of_format_1_is_refused(here):
    content = read_json(ROOT / "tests/formats/model-1-pooled.json")
    del content["encoding"]["categories"][0]["rare"]
    Path("model.json").write_text(json.dumps(content))
    with pytest.raises(GdlibError, match=r"damaged.*rare"):
        gdlib.load("model.json")
