import numpy as np
import pytest
import scipy.sparse
from helpers import problem
from numpy.testing import assert_allclose

import gdlib

FORMATS = ["csr", "csc", "bsr", "coo", "lil", "dok", "dia"]
X, Y = problem(40, 5)


def setting(part, position, value):
    def damage(matrix):
        getattr(matrix, part)[position] = value

    return damage


def shortening(part):
    return lambda matrix: setattr(matrix, part, getattr(matrix, part)[:-1])


COMPRESSED = {
    "index -1": setting("indices", 0, -1),
    "index past the end": setting("indices", -1, 40),
    "index far past the end": setting("indices", -1, 2**31 - 1),
    "pointers start late": setting("indptr", 0, 1),
    "pointers fall": setting("indptr", 1, 10**6),
    "pointers end at 0": setting("indptr", -1, 0),
    "pointers end late": setting("indptr", -1, 10**6),
    "few pointers": shortening("indptr"),
    "few indices": shortening("indices"),
}
DAMAGES = {
    **{(form, name): each for form in FORMATS[:3] for name, each in COMPRESSED.items()},
    **{(form, "few values"): shortening("data") for form in FORMATS if form != "dok"},
    ("coo", "row -1"): setting("row", 0, -1),
    ("coo", "column past the end"): setting("col", 0, 5),
    ("lil", "column -1"): setting("rows", 0, [-1, 1, 2, 3, 4]),
    ("lil", "column past the end"): setting("rows", 0, [0, 1, 2, 3, 2**40]),
    ("lil", "long row"): setting("data", 39, [1.0] * 1000),
    ("dok", "column -1"): lambda matrix: matrix._dict.update({(0, -1): 1.0}),
    ("dia", "repeated offset"): setting("offsets", 0, 0),
}


@pytest.mark.parametrize(("form", "name"), DAMAGES)
def test_a_broken_matrix_is_refused(form, name):
    matrix = scipy.sparse.csr_array(X).asformat(form)
    fitted = gdlib.LogisticRegression().fit(matrix, Y)
    DAMAGES[form, name](matrix)
    for unfitted in (gdlib.LogisticRegression(), gdlib.RidgeCV(cv=2)):
        with pytest.raises(ValueError, match=f"not a valid {form.upper()} matrix"):
            unfitted.fit(matrix, Y)
    with pytest.raises(ValueError, match=f"not a valid {form.upper()} matrix"):
        fitted.predict(matrix)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("kind", [scipy.sparse.csr_array, scipy.sparse.csr_matrix])
def test_every_format_fits_as_the_array_does(form, kind):
    matrix = kind(X).asformat(form)
    model = gdlib.RidgeCV(cv=2, scoring="neg_mean_absolute_error")
    assert_allclose(model.fit(matrix, Y).predict(matrix), model.fit(X, Y).predict(X), atol=1e-9)


def test_repeated_and_unsorted_columns_add_up_and_are_left_as_they_were():
    matrix = scipy.sparse.csr_array(X)
    assert matrix.has_canonical_format  # SciPy remembers this, though it is about to be untrue
    matrix.indices[:] = np.tile([4, 0, 0, 2, 1], 40)
    before = matrix.indices.copy()
    ours, expected = (gdlib.Ridge().fit(each, Y) for each in (matrix, matrix.toarray()))
    assert_allclose(ours.coef_, expected.coef_, atol=1e-9)
    assert (matrix.indices == before).all()
