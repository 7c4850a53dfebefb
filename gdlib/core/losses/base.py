"""What a loss is. It sees scores z (..., k) and targets y (..., k or 1), never X."""

from abc import ABC, abstractmethod

from gdlib.core.losses.elementwise import Values, ones_like


class Loss(ABC):
    outputs = 1  # k
    classes = 0  # how many there are, if y holds their numbers
    is_quadratic = False  # it is (z - y)² / 2, so one Hessian serves every step and penalty
    is_coupled = False  # a score's derivative depends on the row's other scores
    is_canonical = True  # the derivative is mean(z) - expected(y)
    has_units = False  # scores are in the units of y, and so can be of any size
    is_exponential = False  # scores are logs of y, so a fit cannot start far from y's own size
    # The log of a row's curvature changes by at most this times the largest change in its scores.
    fade_rate: float

    @abstractmethod
    def mean(self, z: Values) -> Values:
        """The prediction, (..., k): the inverse of the link."""

    @abstractmethod
    def link(self, mean: Values) -> Values:
        """The scores whose prediction is `mean`."""

    @staticmethod
    @abstractmethod
    def value(z: Values, y: Values) -> Values:
        """Half the deviance, so never negative. Its last axis sums to the row's loss."""

    @staticmethod
    @abstractmethod
    def derivative(z: Values, y: Values) -> Values:
        """d value / d z, (..., k)."""

    @staticmethod
    @abstractmethod
    def curvature(z: Values, y: Values) -> Values:
        """d² value / d z². Of coupled scores, its mean over the directions that count, (..., 1)."""

    @abstractmethod
    def curvature_bound(self, y: Values) -> Values:
        """The most curvature that SGD can expect to meet in each row, or in all."""

    def of_rows(self, z: Values, y: Values) -> Values:
        return self.value(z, y).sum(-1)

    def held_out(self, z: Values, y: Values) -> Values:
        """`of_rows` for rows that no fit has seen, whose scores may be wild. It stays finite."""
        return self.of_rows(z, y)

    def expected(self, y: Values) -> Values:
        """What a perfect model would predict, (..., k)."""
        return y

    def margins(self, change: Values, y: Values) -> Values:
        """Numbers for each row, none negative if its scores can `change` for ever at no cost."""
        return -abs(change)

    def own_curvatures(self, z: Values, y: Values) -> Values:
        """The diagonal of `coupling`: one for each score, or one that they share."""
        return self.curvature(z, y)[..., :1]

    def coupling(self, z: Values, y: Values) -> Values:
        """All second derivatives, as a tensor (..., k, k)."""
        return (self.curvature(z, y) * ones_like(z)).diag_embed()

    def coupling_root(self, z: Values, y: Values) -> Values:
        """A matrix R for each row, with Rᵀ R its `coupling`."""
        return self.coupling(z, y).sqrt()

    def along(self, z: Values, y: Values, output: int) -> tuple[Values, Values]:
        """The derivative and the curvature (...) in one score, with the others held."""
        return self.derivative(z, y)[..., output], self.curvature(z, y)[..., output]
