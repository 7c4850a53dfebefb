"""The one way from typed columns to X. It is learnt from training rows and stored in the model."""

__lazy_modules__ = ["scipy"]

from collections import Counter
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any, NamedTuple, Self, cast

import numpy as np
from scipy import sparse

from gdlib.console import quoted, suggestion
from gdlib.errors import GdlibError
from gdlib.tables.readers.source import key_of
from gdlib.tables.reading import Stored
from gdlib.tables.store import Columns, Spelling, SplitTable
from gdlib.terms.base import DenseTerms, Entries, SparseTerms, Term, Terms
from gdlib.terms.category import Category
from gdlib.terms.number import Indicator, Number

KINDS: dict[str, type[Terms]] = {"numbers": Number, "categories": Category}  # by their field


class Encoded(NamedTuple):
    """Some rows of X: the dense terms, and then the sparse ones if it has any."""

    dense: np.ndarray
    sparse: Entries | None
    sparse_width: int

    def matrix(self) -> np.ndarray:
        """As an array, or as SciPy's compressed rows where some terms are sparse."""
        if self.sparse is None:
            return self.dense
        lengths, columns, values = self.sparse
        parts = values, columns, np.r_[0, lengths.cumsum()].astype(np.int32)
        right = sparse.csr_array(parts, (len(lengths), self.sparse_width))
        return sparse.hstack([sparse.csr_array(self.dense), right], "csr")


class Encoding(Stored):
    numbers: list[Number]
    categories: list[Category]
    left_out: dict[str, str]  # column: reason
    standardize: bool
    spelling: Spelling
    exposure: Number | None = None  # it multiplies the expected value, and has no term
    lines: bool = True  # whether numbers have terms; if not, the model has curves for them

    @classmethod
    def learn(cls, table: SplitTable) -> Self:
        info, left_out, found = table.info, dict(table.info.left_out), {}
        for field, kind in KINDS.items():
            learnt = list(kind.learn(table))
            left_out.update(each for each in learnt if isinstance(each, tuple))
            found[field] = [each for each in learnt if isinstance(each, Terms)]
        exposure = next((each for each in found["numbers"] if each.name == info.exposure), None)
        found["numbers"] = [each for each in found["numbers"] if each is not exposure]
        if not any(found.values()):
            why = "".join(f"\n  {quoted(name)}: {why}" for name, why in list(left_out.items())[:20])
            raise GdlibError(f"No column is left to predict {quoted(info.target)} from.{why}")
        rest = {"left_out": left_out, "standardize": info.standardize, "spelling": info.spelling}
        return cls.model_validate(found | rest | {"exposure": exposure})

    def _changed(self, **fields: Any) -> Self:
        return self.model_construct(
            **{name: getattr(self, name) for name in type(self).model_fields} | fields
        )

    def only(self, names: Collection[str], reason: str = "") -> Self:
        """The other columns are left out for that reason."""
        wanted = set(names)
        kept = {
            field: [each for each in getattr(self, field) if each.name in wanted] for field in KINDS
        }
        others = {name: reason for name in self.columns if name not in wanted}
        return self._changed(**kept, left_out=self.left_out | others)

    def dropping(self, names: Collection[str]) -> Self:
        absent = set(map(key_of, self.left_out))
        dropped = {self.used(name, "drop") for name in names if key_of(name) not in absent}
        if dropped == set(self.columns):
            raise GdlibError("`drop` leaves this model no column.")
        return self.only(set(self.columns) - dropped, "dropped by this model") if dropped else self

    def without_lines(self) -> Self:
        return self._changed(lines=False)

    def with_references_at_zero(self, weights: np.ndarray) -> Self:
        """Against a level whose weight is 0, the other zeros that L1 made stay zeros."""
        categories = []
        for part, span in self.sparse_parts():
            each = cast(Category, part)
            shares = np.array(each.shares) * ~weights[span].any(1)
            if each.reference is None and shares[: len(each.levels)].any():
                level = each.levels[shares[: len(each.levels)].argmax()]
                each = each.model_copy(update={"reference": level})
            categories.append(each)
        return self._changed(categories=categories)

    def used(self, name: str, setting: str) -> str:
        """The table's spelling of a column that a setting names."""
        alike = [own for own in self.columns if key_of(own) == key_of(name)]
        if name in alike or len(alike) == 1:
            return name if name in alike else alike[0]
        reasons = {key_of(own): f" It was left out: {why}." for own, why in self.left_out.items()}
        hint = reasons.get(key_of(name)) or suggestion(name, self.columns)
        raise GdlibError(
            f"`{setting}` names {quoted(name)}, which is not one of the model's columns.{hint}"
        )

    def category(self, name: str) -> Category:
        return self._categories[name]

    def get_number(self, name: str) -> Number:
        return self._numbers[name]

    @cached_property
    def _numbers(self) -> dict[str, Number]:
        return {number.name: number for number in self.numbers}

    @cached_property
    def _categories(self) -> dict[str, Category]:
        return {each.name: each for each in self.categories}

    @cached_property
    def parts(self) -> list[Terms]:
        """In the order of their terms: the dense ones first."""
        codes: list[Terms] = [n.code_indicators for n in self.numbers if n.code_indicators]
        if not self.lines:
            return [*codes, *self.categories]
        parts: list[Terms] = [each for field in KINDS for each in getattr(self, field)]
        parts += [
            Indicator(name=n.name, share=n.missing_share) for n in self.numbers if n.indicator
        ]
        return sorted(parts + codes, key=lambda part: isinstance(part, SparseTerms))

    @cached_property
    def columns(self) -> list[str]:
        return [each.name for field in KINDS for each in getattr(self, field)]

    @cached_property
    def inputs(self) -> list[str]:
        """The columns that a table to predict must have."""
        return self.columns + ([self.exposure.name] if self.exposure else [])

    @property
    def quantities(self) -> list[Number]:
        """The inputs that are not categories."""
        return [*self.numbers, *filter(None, [self.exposure])]

    def offsets(self, columns: Columns) -> np.ndarray | None:
        """The log of each row's exposure, which is added to its score."""
        if self.exposure is None:
            return None
        with np.errstate(divide="ignore"):
            return np.log(cast(np.ndarray, columns[self.exposure.name]))

    @cached_property
    def spans(self) -> list[tuple[Terms, slice]]:
        ends = np.cumsum([0, *(len(part.terms()) for part in self.parts)]).tolist()
        return list(zip(self.parts, map(slice, ends, ends[1:]), strict=True))

    def sparse_parts(self) -> Iterator[tuple[SparseTerms, slice]]:
        return ((part, span) for part, span in self.spans if isinstance(part, SparseTerms))

    @cached_property
    def each_term(self) -> list[Term]:
        return [term for part in self.parts for term in part.terms()]

    @cached_property
    def terms(self) -> list[str]:
        """Their names. A column may be named like another's level, so repeats are numbered."""
        seen: Counter[str] = Counter()
        names = []
        for term in self.each_term:
            seen[term.name] += 1
            names.append(term.name if seen[term.name] == 1 else f"{term.name}  ({seen[term.name]})")
        return names

    @cached_property
    def dense_width(self) -> int:
        return next((span.start for _, span in self.sparse_parts()), len(self.each_term))

    @cached_property
    def row_entries(self) -> int:
        """How many numbers a typical row of X stores."""
        return self.dense_width + sum(part.most_entries(1, 0) for part, _ in self.sparse_parts())

    @cached_property
    def means(self) -> np.ndarray:
        return np.array([term.mean for term in self.each_term])

    @cached_property
    def deviations(self) -> np.ndarray:
        return np.array([term.deviation for term in self.each_term])

    @cached_property
    def spreads(self) -> np.ndarray:
        """Every term's deviation over the training rows, those of 0-or-1 terms too."""
        shares = np.array([term.share for term in self.each_term])
        return np.where(np.isnan(shares), self.deviations, np.sqrt(shares * (1 - shares)))

    @property
    def scales(self) -> np.ndarray:
        """What each term is divided by for training."""
        return self.deviations if self.standardize else np.ones(len(self.terms))

    def is_centred(self, intercept: bool) -> bool:
        return self.standardize and intercept

    def encode(
        self, columns: Columns, rows: int, intercept: bool = True, free: np.ndarray | None = None
    ) -> Encoded:
        """As training sees the rows: standardized if that is set, and in the `free` terms only."""
        free = np.ones(len(self.terms), bool) if free is None else free
        dense, width = self._dense(columns, rows, self.is_centred(intercept)), self.dense_width
        if self.standardize:
            dense /= self.deviations[:width]
        dense = dense if free[:width].all() else dense[:, free[:width]]
        if not free[width:].any():
            return Encoded(dense, None, 0)
        return Encoded(dense, self._sparse(columns, rows, free[width:]), int(free[width:].sum()))

    def scores(
        self, columns: Columns, rows: int, weights: np.ndarray, at_means: object
    ) -> np.ndarray:
        """(rows, k), for `weights` in the table's own units, and the score at the means."""
        # Not a matrix product, whose last digits would depend on the other rows of the batch.
        dense = self._dense(columns, rows, centre=True).T
        scores = np.einsum("jn,jk->kn", dense, weights[: self.dense_width]).T
        scores += at_means
        for part, span in self.sparse_parts():
            scores += part.scores(columns, self.spelling.missing, weights[span])
        return scores

    def _dense(self, columns: Columns, rows: int, centre: bool) -> np.ndarray:
        out = np.empty((self.dense_width, rows))
        for part, span in self.spans:
            if isinstance(part, DenseTerms):
                part.fill(out[span], columns, centre)
        return out.T

    def _sparse(self, columns: Columns, rows: int, free: np.ndarray) -> Entries:
        marks, first = self.spelling.missing, self.dense_width
        parts = [(each.entries(columns, marks), span) for each, span in self.sparse_parts()]
        lengths = np.sum([part.lengths for part, _ in parts], 0)
        ends = lengths.cumsum() - lengths  # of what each row holds so far
        terms, values = np.empty(lengths.sum(), np.int32), np.empty(lengths.sum())
        for part, span in parts:
            ends += part.lengths
            places = (ends - part.lengths.cumsum()).repeat(part.lengths) + np.arange(
                len(part.values)
            )
            terms[places], values[places] = part.columns + (span.start - first), part.values
        if free.all():
            return Entries(lengths, terms, values)
        kept = free[terms]
        lengths = np.bincount(np.arange(rows).repeat(lengths)[kept], minlength=rows)
        return Entries(lengths, (free.cumsum() - 1)[terms[kept]].astype(np.int32), values[kept])

    def references(self, penalised: bool, intercept: bool) -> np.ndarray:
        """For each term, the term that it is measured against; -1 where there is none."""
        references, has_base = np.full(len(self.terms), -1), penalised or intercept
        for part, span in self.spans:
            if (own := part.reference_term(penalised)) is not None:
                # With neither intercept nor penalty, the first set of levels stands in for one.
                references[span], has_base = span.start + own if has_base else -1, True
        return references

    def contrasts(self, coefficients: np.ndarray, penalised: bool, intercept: bool) -> np.ndarray:
        """(..., 1 + terms, k) with each reference level at 0. The intercept keeps scores equal."""
        references = self.references(penalised, intercept)
        levels, out = np.flatnonzero(references >= 0), coefficients.copy()
        out[..., 0, :] += coefficients[..., 1 + np.unique(references[levels]), :].sum(-2)
        out[..., 1 + levels, :] -= coefficients[..., 1 + references[levels], :]
        return out

    def free_terms(
        self, penalised: bool, intercept: bool, aliased: Collection[str] = ()
    ) -> np.ndarray:
        """Which terms get a coefficient. With no penalty, references and `aliased` stay at 0."""
        if penalised:
            return np.ones(len(self.terms), bool)
        is_reference = self.references(penalised, intercept) == np.arange(len(self.terms))
        left_out = set(aliased)
        return ~is_reference & np.array([term not in left_out for term in self.terms], bool)
