"""Log loss for y in 0..k-1, and probabilities p = softmax(z).

Where p is nearly 1, the sum of the other classes' stands in for 1 - p, which has lost its digits.
"""

from gdlib.core.losses.base import Loss
from gdlib.core.losses.elementwise import Values, exp, log, log_softmax, one_hot, picked

_SCORE_OF_AN_ABSENT_CLASS = -100.0  # stands for minus infinity: no sum notices its probability
_LEAST_CURVATURE = 1e-16  # where p rounds to 1 or to 0


class Softmax(Loss):
    is_coupled = True
    fade_rate = 2.0

    def __init__(self, classes: int) -> None:
        self.outputs = self.classes = classes

    def mean(self, z: Values) -> Values:
        return exp(log_softmax(z))

    def link(self, mean: Values) -> Values:
        absent = mean == 0
        logs = log(mean + absent)
        centred = logs - (logs.sum(-1) / (~absent).sum(-1))[..., None]
        return centred * ~absent + _SCORE_OF_AN_ABSENT_CLASS * absent

    @staticmethod
    def value(z: Values, y: Values) -> Values:
        return -picked(log_softmax(z), y)

    @staticmethod
    def derivative(z: Values, y: Values) -> Values:
        is_label = one_hot(y, z.shape[-1])
        others = z.softmax(-1) * (1 - is_label)
        return others - is_label * others.sum(-1, keepdim=True)

    @staticmethod
    def curvature(z: Values, y: Values) -> Values:
        # Adding one number to every score changes nothing, which leaves k - 1 directions.
        p = z.softmax(-1)
        return (p * (1 - p)).sum(-1, keepdim=True) / (z.shape[-1] - 1)

    def own_curvatures(self, z: Values, y: Values) -> Values:
        p = z.softmax(-1)
        return p.addcmul_(p, p, value=-1).clamp_(min=_LEAST_CURVATURE)

    def curvature_bound(self, y: Values) -> Values:
        return 0.5

    def expected(self, y: Values) -> Values:
        return one_hot(y, self.classes)

    def margins(self, change: Values, y: Values) -> Values:
        return picked(change, y) - change

    def coupling(self, z: Values, y: Values) -> Values:
        p = z.softmax(-1)
        products = -p[..., None] * p[..., None, :]
        products.diagonal(dim1=-2, dim2=-1).zero_().sub_(products.sum(-1))
        return products

    def coupling_root(self, z: Values, y: Values) -> Values:
        # Row c is sqrt(p_c) (e_c - p), and row c of the coupling is p_c (e_c - p).
        return self.coupling(z, y) / z.softmax(-1).sqrt().clamp(min=1e-300)[..., None]

    def along(self, z: Values, y: Values, output: int) -> tuple[Values, Values]:
        p = (z[..., output] - z.logsumexp(-1)).exp()
        return p - 1.0 * (y[..., 0] == output), p * (1 - p)
