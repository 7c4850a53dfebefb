"""gdlib: logistic and ridge models that are reproducible, verified and fast.

Names load on first use, so that `gdlib --help` and predictions never wait for torch.
"""

__lazy_modules__ = [
    "gdlib.additive",
    "gdlib.api",
    "gdlib.estimators.counts_and_amounts",
    "gdlib.estimators.elastic_net",
    "gdlib.estimators.logistic",
    "gdlib.estimators.ridge",
    "gdlib.model.model",
    "gdlib.torch_dataset",
]

from gdlib.additive import AdditiveClassifier, AdditiveRegressor
from gdlib.api import fit
from gdlib.errors import FitError, GdlibError, NoOptimumError
from gdlib.estimators.counts_and_amounts import (
    GammaRegressor,
    PoissonRegressor,
    TweedieRegressor,
)
from gdlib.estimators.elastic_net import ElasticNet, ElasticNetCV, Lasso, LassoCV
from gdlib.estimators.logistic import LogisticRegression, LogisticRegressionCV
from gdlib.estimators.ridge import Ridge, RidgeCV
from gdlib.model.model import Model, load
from gdlib.torch_dataset import TableDataset

__version__ = "0.1.0"
__all__ = [
    "AdditiveClassifier",
    "AdditiveRegressor",
    "ElasticNet",
    "ElasticNetCV",
    "FitError",
    "GammaRegressor",
    "GdlibError",
    "Lasso",
    "LassoCV",
    "LogisticRegression",
    "LogisticRegressionCV",
    "Model",
    "NoOptimumError",
    "PoissonRegressor",
    "Ridge",
    "RidgeCV",
    "TableDataset",
    "TweedieRegressor",
    "fit",
    "load",
]
