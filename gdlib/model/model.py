"""A trained model as its users hold it; saving and loading it. Nothing here needs torch."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from gdlib.errors import GdlibError
from gdlib.files import write_json
from gdlib.model.contributions import contribution_table
from gdlib.model.display import as_html, as_text
from gdlib.model.labelled import scored_file
from gdlib.model.measures import review
from gdlib.model.migration import FORMAT, upgraded
from gdlib.model.new_rows import NewRows
from gdlib.model.scoring import Scoring
from gdlib.model.summary import coefficient_table
from gdlib.params import EvaluateParams, PredictParams, checked
from gdlib.tables.levels import as_number


class Model(Scoring):
    def predict(self, table: Any, **spelling: Any) -> np.ndarray:
        """A value or label for each row of a file or data frame.

        `spelling` takes params.yaml's keys for files, such as `decimal`, and `allow_unusual`.
        """
        if self.labels is None:
            return self._each_row(table, spelling, self.kind.predictions)[:, 0]
        return self.classes[self._each_row(table, spelling, self.decisions)]

    def predict_proba(self, table: Any, **spelling: Any) -> np.ndarray:
        """(rows, classes), in the order of `labels`; of two, the positive class is second."""
        if self.labels is None:
            raise GdlibError(f"A {self.family} model predicts values, not probabilities.")
        return self._each_row(table, spelling, self.kind.predictions)

    def decision_function(self, table: Any, **spelling: Any) -> np.ndarray:
        """X @ w + b: (rows,), or (rows, classes) for three classes or more."""
        return self._each_row(table, spelling, lambda z: z[:, 0] if z.shape[1] == 1 else z)

    def _each_row(
        self, table: Any, spelling: dict[str, Any], result_of: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Only one batch's scores are held at a time."""
        model = self.pruned
        rows = NewRows(model.encoding, table, checked(PredictParams, spelling))
        batches = rows.batches(model.batch_rows)
        parts = (result_of(model.scores(each.columns, each.rows)) for each in batches)
        return np.concatenate([result_of(self.weights[:0]), *parts])

    def evaluate(self, table: Any, **spelling: Any) -> dict[str, float]:
        """Its metrics on a file or data frame that has the target. NaN where one is undefined."""
        return review(self, scored_file(self, table, checked(EvaluateParams, spelling), self))

    def contributions(self, table: Any, **spelling: Any) -> Any:
        """A data frame of `intercept`, and what each column or pair adds to it.

        A row sums to its score. With three classes or more, it is indexed by row and class.
        """
        return contribution_table(self.pruned, table, checked(PredictParams, spelling))

    @property
    def classes(self) -> np.ndarray:
        """The labels, as a data frame gave them; from a file, as numbers or booleans if all are."""
        labels = self.labels or []
        if self.encoding.spelling.labels:
            return np.array(self.encoding.spelling.labels, object)
        if set(labels) == {"true", "false"}:
            return np.array(labels) == "true"
        numbers = [as_number(label) for label in labels]
        plain = [int(n) if n.is_integer() else n for n in numbers if n is not None]
        return np.array(plain) if list(map(str, plain)) == labels else np.array(labels, object)

    def summary(self) -> Any:
        """The coefficient table as a data frame: a row for each term, and class if over two."""
        return coefficient_table(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        write_json(Path(path), self.model_dump(by_alias=True))

    def __repr__(self) -> str:
        return as_text(self)

    __str__ = __repr__

    def _repr_html_(self) -> str:
        return as_html(self)


def load(path: str | os.PathLike[str]) -> Model:
    """The model in a file that `gdlib fit`, `dvc repro` or `Model.save` wrote."""
    try:
        content = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise GdlibError(f"{path} is damaged, or not a model file: {error}.") from None
    version = content.get("format") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise GdlibError(f"{path} is not a gdlib model file: it has no `format` number.")
    if version > FORMAT:
        raise GdlibError(
            f"{path} has format {version}, newer than this gdlib's {FORMAT}. Upgrade gdlib."
        )
    try:
        content = upgraded(content)
    except (KeyError, TypeError, AttributeError) as error:
        raise GdlibError(f"{path} is damaged: it lacks a part of its format ({error}).") from None
    try:
        return Model.model_validate(content)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"][:4]))
        reason = problem["msg"].removeprefix("Value error, ")
        raise GdlibError(f"{path} is damaged: {place + ': ' if place else ''}{reason}.") from None
