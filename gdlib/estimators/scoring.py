"""scikit-learn's scorers, and the metadata that reaches them and the splitter."""

import copy
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.metrics import get_scorer
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping, process_routing
from torch import Tensor

from gdlib.errors import GdlibError
from gdlib.estimators.arguments import is_unset
from gdlib.estimators.folds import Splits
from gdlib.estimators.inputs import on_host
from gdlib.estimators.sklearn_private import (
    accepts_sample_weight,
    bind_class_labels,
    select_metadata_rows,
    select_rows,
)

Metadata = dict[str, Any]


class CrossValidated:
    """A mixin for estimators that have a splitter, `cv`, and a scorer, `scoring`."""

    __metadata_request__fit = {"groups": UNUSED}  # the splitter asks for them, if it wants them

    cv: Any
    scoring: Any
    C_: Any  # the types of these fitted attributes depend on the arguments
    l1_ratio_: Any
    alpha_: Any
    best_score_: Any
    coefs_paths_: Any
    scores_: Any
    _default_scoring: str
    _methods_that_score: tuple[str, ...]
    _adopt: Callable[[Tensor, Tensor], None]

    def get_metadata_routing(self) -> MetadataRouter:
        scoring = MethodMapping()
        for method in self._methods_that_score:
            scoring.add(caller=method, callee="score")
        splitting = MethodMapping().add(caller="fit", callee="split")
        router = MetadataRouter(owner=self).add_self_request(self)
        router.add(splitter=self.cv, method_mapping=splitting)
        return router.add(scorer=self._scorer(), method_mapping=scoring)

    def _scorer(self) -> Any:
        if not is_unset(self.scoring):
            return get_scorer(self.scoring)
        scorer = get_scorer(self._default_scoring)
        return scorer.set_score_request(sample_weight=True) if _is_routing() else scorer

    def _scoring_name(self) -> str | None:
        """None for a scorer of the user's own."""
        if callable(self.scoring):
            return None
        return self._default_scoring if is_unset(self.scoring) else self.scoring

    def _routed(self, method: str, /, **metadata: Any) -> tuple[Metadata, Metadata]:
        """What the splitter is given, and what the scorer is given."""
        given = {name: on_host(value) for name, value in metadata.items() if value is not None}
        if _is_routing():
            routed = process_routing(self, method, **given)
            return (
                routed.splitter.split if method == "fit" else {},
                routed.scorer.score if method in self._methods_that_score else {},
            )
        for_splitter = {"groups": given.pop("groups")} if "groups" in given else {}
        if extra := given.keys() - {"sample_weight"}:
            raise GdlibError(
                f"Passing {', '.join(sorted(extra))} to {method} is only supported if "
                "enable_metadata_routing=True: see sklearn.set_config."
            )
        if given and not accepts_sample_weight(self._scorer()):
            message = f"The scoring {self.scoring!r} does not support sample_weight."
            warnings.warn(f"{message} Its scores are unweighted.", stacklevel=3)
            given = {}
        return for_splitter, given

    def _scores_by_scorer(
        self, X: Any, y: np.ndarray, metadata: Metadata, splits: Splits, path: tuple[Tensor, Tensor]
    ) -> np.ndarray:
        """(L, B). The scorer sees a copy of the estimator with each set of coefficients."""
        scorer, stand_in, (weights, intercepts) = self._scorer(), copy.copy(self), path
        if is_classifier(self):
            scorer = bind_class_labels(scorer, np.unique(y))
        if not hasattr(X, "columns"):
            vars(stand_in).pop("feature_names_in_", None)
        scores = np.full(intercepts.shape[:2], np.nan)
        for fold, (_, test) in enumerate(splits):
            held_out = X[test] if isinstance(X, Tensor) else select_rows(X, test)
            of_fold = select_metadata_rows(X, metadata, test)
            for step in range(len(scores)):
                if weights[step, fold].isfinite().all():  # a fit with no optimum has no score
                    stand_in._adopt(weights[step, fold], intercepts[step, fold])
                    scores[step, fold] = scorer(stand_in, held_out, y[test], **of_fold)
        return scores


def _is_routing() -> bool:
    return get_config()["enable_metadata_routing"]
