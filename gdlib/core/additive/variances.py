"""Prior variances that follow the evidence, by MacKay's rule.

A normal prior on a weight is a ridge penalty of dispersion / variance. The rule sets a variance to
the squared weights that it governs, over their effective degrees of freedom.
"""

from dataclasses import dataclass, replace

import numpy as np

# One update changes a group's variance by at most these factors, as the fit behind it is rough.
_FASTEST_FALL, _FASTEST_RISE = 30, 1000
# The factors imitate Student's t with this many degrees of freedom. So a curve can take one sharp
# step and stay smooth elsewhere, and a few levels can stand out from the rest.
_TAIL = 4.0


@dataclass(frozen=True)
class Variances:
    """For L problems and m features: each group's variance, times a factor for each feature."""

    members: np.ndarray  # (m, groups), 0 or 1
    of_groups: np.ndarray  # (L, groups)
    factors: np.ndarray  # (L, m)

    @classmethod
    def starting_at(cls, start: np.ndarray, group: np.ndarray) -> "Variances":
        members = 1.0 * (group[:, None] == np.unique(group))
        of_groups = start[:, None].repeat(members.shape[1], 1)
        return cls(members, of_groups, np.ones((len(start), len(group))))

    @property
    def values(self) -> np.ndarray:
        return self.of_groups @ self.members.T * self.factors

    def updated(self, squares: np.ndarray, freedom: np.ndarray) -> "Variances":
        """From each feature's squared weight and degrees of freedom, (L, m)."""
        wanted = (squares / self.factors) @ self.members / (freedom @ self.members + 1e-300)
        of_groups = wanted.clip(self.of_groups / _FASTEST_FALL, self.of_groups * _FASTEST_RISE)
        factors = (squares / (of_groups @ self.members.T) + _TAIL) / (freedom + _TAIL)
        return replace(self, of_groups=of_groups, factors=factors)

    def of(self, problems: np.ndarray) -> "Variances":
        return replace(self, of_groups=self.of_groups[problems], factors=self.factors[problems])
