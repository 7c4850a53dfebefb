"""The contract that every kind of term passes."""

import pickle

import numpy as np
import pytest
from helpers import customers, project_for
from numpy.testing import assert_allclose

from gdlib.steps.stored import prepared
from gdlib.terms.base import DenseTerms, SparseTerms
from gdlib.terms.encoding import KINDS, Encoding


@pytest.fixture
def learnt(here):
    """A table that gives every kind of term, with pooled levels and a lone one."""
    table = customers().assign(shop=[f"s{n % 4 if n > 5 else n + 9}" for n in range(240)])
    table.loc[0, "city"] = "Oslo"
    table.loc[1::20, "age"] = -999
    project_for(table, {"target": "churn", "test_size": 0}, last="standardize")
    stored, encoding = prepared("d")
    assert {type(part) for part in encoding.parts} == set(EVERY_KIND)
    return stored.sample("train", 999), encoding


EVERY_KIND = [*DenseTerms.__subclasses__(), *SparseTerms.__subclasses__()]


def values_of(part, batch, centre=False):
    out = np.zeros((len(part.terms()), len(batch)))
    if isinstance(part, DenseTerms):
        part.fill(out, batch.columns, centre)
        return out.T
    lengths, columns, values = part.entries(batch.columns, [])
    assert len(values) <= part.most_entries(len(batch), 2)
    out[columns, np.arange(len(batch)).repeat(lengths)] = values
    weights = np.sin(np.arange(2 * len(out))).reshape(-1, 2)
    assert_allclose(part.scores(batch.columns, [], weights), out.T @ weights)
    return out.T


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_its_terms_describe_its_values(kind, learnt):
    batch, encoding = learnt
    for part in (part for part in encoding.parts if type(part) is kind):
        X, terms = values_of(part, batch), part.terms()
        assert_allclose(values_of(part, batch, centre=True), X - [term.mean for term in terms])
        for column, term in zip(X.T, terms, strict=True):
            if np.isnan(term.share):
                assert_allclose([column.mean(), column.std()], [term.mean, term.deviation])
            else:
                assert column.mean() == pytest.approx(term.share)
        are_levels = part.reference_term(penalised=True) is not None
        assert are_levels == all(term.level for term in terms) == np.allclose(X.sum(1), 1)
        assert (part.decision() is not None) == (kind in KINDS.values())
        assert kind.model_validate_json(part.model_dump_json()).terms() == terms


def test_training_and_scoring_see_the_same_x(learnt):
    batch, encoding = learnt
    raw = np.hstack([values_of(part, batch) for part in encoding.parts])
    X = (raw - encoding.means) / encoding.scales
    for free in (np.ones(X.shape[1], bool), np.arange(X.shape[1]) % 3 > 0):
        found = encoding.encode(batch.columns, len(batch), free=free).matrix()
        assert_allclose(found.toarray(), X[:, free], atol=1e-12)
    weights = np.cos(np.arange(X.shape[1]))[:, None]
    for copy in (pickle.loads(pickle.dumps(encoding)), Encoding(**encoding.model_dump())):
        scores = copy.scores(batch.columns, len(batch), weights, 2.0)
        assert_allclose(scores, (raw - encoding.means) @ weights + 2)
