"""Which columns are ids, which are levels, and which spellings are one level."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from table_helpers import column, fit, saved, stores

import gdlib

TABLE = stores(60)
UNIQUE = np.random.default_rng(0).permutation(9000)[:60] + 1000


@pytest.mark.parametrize("name", ["PID", "IDpol", "host_id", "listingId", "orderid"])
def test_ids_are_left_out(name):
    assert fit(TABLE.assign(**{name: UNIQUE})).encoding.left_out == {name: "unique id"}


@pytest.mark.parametrize("name", ["host_id", "zipcode", "ZIP", "postal code", "areaCode"])
def test_codes_that_repeat_are_levels_unless_declared_numbers(name):
    table = TABLE.assign(**{name: np.resize([98001, 98115, 98040, 98178], 60)})
    assert f"{name}=98115" in fit(table).coefficients
    assert name in fit(table, columns={name: "number"}).coefficients


@pytest.mark.parametrize(
    "name",
    [
        "paid",
        "BID",
        "amount_paid",
        "lines_of_code",
        "idle",
        "COVID",
        "totalpaid",
        "opioid",
        "price_index",
    ],
)
def test_words_that_only_look_like_ids_are_numbers(name):
    assert name in fit(TABLE.assign(**{name: UNIQUE})).coefficients


@pytest.mark.parametrize("name", ["PolNum", "policy_number", "Voucher Number", "num_police"])
@pytest.mark.parametrize("order", [np.arange(60), np.argsort(UNIQUE), np.r_[0, 0:59]])
def test_a_consecutive_serial_number_is_left_out(name, order):
    assert list(fit(TABLE.assign(**{name: 200_114_978 + order})).encoding.left_out) == [name]


@pytest.mark.parametrize(
    ("name", "values"),
    [("week_number", 100 + np.arange(60)), ("num_rooms", UNIQUE % 20), ("cell_number", UNIQUE)],
)
def test_a_quantity_named_as_a_number_is_a_feature(name, values):
    assert name in fit(TABLE.assign(**{name: values})).coefficients


def test_a_short_count_is_a_number():
    assert "bedrooms" in fit(TABLE[:9].assign(bedrooms=range(1, 10))).coefficients


def test_seasons_are_levels():
    seasons = [f"{year}/{year + 1 - 2000:02d}" for year in range(2008, 2013)]
    assert fit(TABLE.assign(season=seasons * 12)).encoding.categories[-1].levels == seasons


def test_masked_codes_are_levels():
    codes = [f"{100 + 7 * n}xx" for n in range(15)]
    assert fit(TABLE.assign(area=codes * 4)).encoding.categories[-1].levels == codes


def test_spellings_of_yes_and_no_are_two_classes_and_two_levels(here):
    answers = ["N", "no", "No", "Y", "yes", "YES", "Y", "N"] * 3
    assert fit(column(np.arange(24.0) % 5, answers), lambda_=1).labels == ["N", "Y"]
    assert fit(column(answers)).encoding.categories[0].levels == ["N", "Y"]
    assert fit(column(["a", "b", "b."] * 3)).encoding.categories[0].levels == ["a", "b"]
    assert fit(column(["T", "F", "N"] * 3)).encoding.categories[0].levels == ["F", "N", "T"]


@pytest.mark.parametrize(
    ("trained", "new"),
    [
        (["False", "True"], ["0", "1"]),
        (["no", "yes"], ["FALSE", "TRUE"]),
        (["Acme Inc.", "Female"], ["Acme Inc", "Female."]),
        (["00501", "02134", "10001"], ["501", "2134.0", "10001"]),
    ],
)
def test_a_level_is_matched_where_only_one_can_be_meant(trained, new, here, caplog):
    y = np.arange(len(trained)) * 4
    model = fit(column(trained * 3, np.tile(y, 3)), categorical="x", task="regression")
    assert_allclose(model.predict(column(new)), y, atol=1e-6)
    assert "never saw" not in caplog.text


def test_a_level_that_two_could_mean_is_unseen_and_shown(here, caplog):
    model = fit(column(["007", "07", "12"] * 3, [0, 3, 9] * 3), categorical="x")
    assert model.predict(saved("x\n7\n")) == pytest.approx([4])
    assert "for example '7'" in caplog.text


@pytest.mark.parametrize(
    "labels", [["0", "1"], ["01", "02"], ["False", "True"], ["1.0", "2.0"], [0, 1], [False, True]]
)
def test_labels_come_back_as_they_went_in(labels, here):
    table = pd.DataFrame({"x": np.arange(20.0), "y": np.repeat(labels, 10).tolist()})
    fit(table, lambda_=0.1).save("model.json")
    predicted = gdlib.load("model.json").predict(table).tolist()
    assert list(map(repr, predicted)) == list(map(repr, table.y.tolist()))


def test_letters_that_differ_only_in_case_are_levels(here):
    model = fit(column(["AA", "Aa", "aa"] * 3, [0, 3, 9] * 3))
    assert_allclose(model.predict({"x": ["aa", "Aa"]}), [9, 3], atol=1e-6)
