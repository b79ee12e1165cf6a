"""What an engine may ask of a likelihood.

A row's law depends on its linear predictor eta, and on what else the row is given: a *dispersion*
that all rows share, or further predictors and a flag of its own. The compiled methods take these as
plain arguments and keep nothing, so a dispersion may be one number, or eight of them in lanes.

Every family gives a row's `evidence`, which is all that the drifts' filter asks. One with a single
predictor gives its likelihood and its `site` as below. One with several gives `matrix_sites`.
"""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from onlinebayes.design.priors import Law
from onlinebayes.errors import DataError
from onlinebayes.families.laplace import NO_RESPONSE, Evidence, Response, laplace_evidence
from onlinebayes.numerics.arrays import Floats
from onlinebayes.numerics.grids import Grid, locate
from onlinebayes.numerics.jit import inline
from onlinebayes.numerics.lanes import LANES, load
from onlinebayes.numerics.methods import Specialised, compiled

NODES = LANES - 1
"""Sites are summed at so many values of the dispersion. The last lane is the engine's own."""

LARGEST_ETA = 40.0
"""Beyond the log of any count that is accepted, and far from overflow."""

_MOST_GROUPED = 1e13  # times the rounding error, it nears what the groups say of their own mean


class Family(Specialised):
    """The defaults suit a family with no dispersion: it has one atom, which kernels ignore.

    Attributes:
        parts: A row's linear predictors, by their places in `compound.taylor.PARTS`.
        parameter: The dispersion's name in `summary()` and `prior=`, if there is one.
        lower_bound: Whether sites come from a bound on the log-likelihood. They are then not
            tangent to it, and steps are short.
        atoms: The values that the dispersion may take, or None for any within `log_bounds`.
    """

    parts: tuple[int, ...] = (0,)
    parameter: ClassVar[str | None] = None
    lower_bound: ClassVar[bool] = False
    atoms: Floats | None = np.ones(1)

    @property
    def is_overdispersed(self) -> bool:
        """Whether a count has more noise of its own than a Poisson one."""
        return self.parameter is not None

    # One row's evidence, where eta ~ N(m, v) and all else is given.

    @compiled
    def row_law(self, dispersion: float, others: Any, i: int) -> Any:
        """All else, for row i. Only a family with several predictors has `others`."""
        return dispersion

    @compiled
    def evidence(
        self, y: float, law: Any, weight: float, m: float, v: float, at: float, responds: bool
    ) -> tuple[Evidence, Response, Response]:
        """If it `responds`, it adds its responses to the log dispersion and to a zero's logit.

        A search for the mode starts from `at`.
        """
        found, response = laplace_evidence(self, y, law, weight, m, v, at, responds)
        return found, response, NO_RESPONSE

    # One row's likelihood.

    @compiled
    def log_ratio(self, y: float, log_y: float, eta: float, dispersion: float) -> float:
        """The log density, less that at a mean equal to y. `log_y` is 0 where y is."""
        raise NotImplementedError

    @compiled
    def log_saturated(self, tally: Floats, dispersion: float) -> float:
        """What `log_ratio` leaves out, for the values `tally[0]` seen `tally[1]` times each.

        Terms that are free of the dispersion are dropped.
        """
        return 0.0

    @compiled
    def derivatives(self, y: Any, mean: Any, dispersion: Any) -> tuple[Any, Any, Any, Any]:
        """The log density's slope and curvature in eta, and its third and fourth derivatives
        divided by its second. The curvature is positive at a peak."""
        raise NotImplementedError

    @compiled
    def variance(self, mean: Any, dispersion: float) -> Any:
        raise NotImplementedError

    def initial_eta(self, y: Floats) -> Floats:
        """Where a fit starts: near each count, with zeros lifted by less if most are zero."""
        return np.log(y + min(y.mean(), 1.0) / 2 + 0.5 / len(y))

    def check_grouped(self, y: Floats, weights: Floats, log_dispersion: float = -math.inf) -> None:
        """Refuse rows that say too much for a group term to be told from the intercept."""
        dispersion = math.exp(max(log_dispersion, self.log_bounds[0]))
        if (total := weights @ np.minimum(y, dispersion)) > _MOST_GROUPED:
            raise DataError(
                f"Beside a group term, Poisson-like counts may add up to {_MOST_GROUPED:.0e}, and "
                f"these come to {total:.1e}. Write the groups as C(g), or fix a smaller kappa=."
            )

    # Sites: the quadratic in eta that stands in for a row's log-likelihood, where eta ~ N(m, v).

    @compiled
    def site(self, y: float, m: float, v: float, dispersion: Any) -> tuple[Any, Any]:
        """Its slope at m, and its curvature."""
        raise NotImplementedError

    @compiled
    def node_sites(self, y: float, m: float, v: float, nodes: Floats) -> tuple[Any, Any, Any]:
        """In lanes: the slopes, the curvatures, and how far a bound is below the likelihood."""
        dispersions = load(nodes, 0)
        slope, curvature = self.site(y, m, v, dispersions)
        zero = 0.0 * dispersions
        return slope + zero, curvature + zero, zero

    def without_bound(self) -> "Family":
        """The same likelihood, with sites that average its own derivatives."""
        return self

    def nodes(self, centre: int) -> Floats:
        """The dispersion in each lane, for sums that will be used near this log dispersion."""
        return np.ones(LANES)

    def node_weights(self, logs: Floats, centre: int) -> Floats:
        """`(len(logs), LANES)`: how to mix the lanes for each of these log dispersions."""
        return np.eye(LANES)[np.zeros(len(logs), np.intp)]

    def moved_nodes(self, old: int, new: int, y: Floats, weights: Floats) -> Floats:
        """For each node about a new centre, a mix of the old ones that serves rows like these."""
        return np.eye(NODES)

    # The dispersion.

    def empty_sums(self) -> Floats:
        """Sums over rows, linear in their weights, from which the dispersion is learned."""
        return np.zeros((0, 0))

    @compiled
    def add_to_sums(self, sums: Floats, y: float, m: float, v: float, weight: float) -> None:
        return

    def expected_log_likelihood(self, sums: Floats, logs: Floats) -> Floats:
        """Of the rows in `sums` at these log dispersions, up to a constant."""
        return np.zeros(len(logs))

    @property
    def log_bounds(self) -> tuple[float, float]:
        assert self.atoms is not None
        low, high = np.log(self.atoms[[0, -1]])
        return low, high

    def prior(self) -> tuple[Law, float] | None:
        """A law, and the power of the dispersion that has it. None if the atoms are even."""
        return None

    def describe_prior(self) -> dict[str, Law | str]:
        """The dispersion's row of `prior_summary()`."""
        return {}

    def log_prior(self, logs: Floats) -> Floats:
        """The prior log density of the log dispersion."""
        if (prior := self.prior()) is None:
            return np.zeros_like(logs)
        law, power = prior
        return law.log_density_of_log(power * logs)

    def guess(self, y: Floats, eta: Floats) -> float | None:
        """A rough log dispersion from these residuals, unless the prior is a better guide."""
        return None

    def first_grid(self) -> Grid:
        """The dispersion's law before any fit. Any moderate value serves as a start."""
        logs = np.ones(1) if self.atoms is None else np.log(self.atoms)
        return Grid.weigh(logs, np.zeros(len(logs)), discrete=True)

    def grid(self, log_density: Callable[[Floats], Floats], near: Grid | None = None) -> Grid:
        """The law with this log density of the log dispersion. `near` is a first guess."""
        if self.atoms is None:
            return locate(log_density, self.log_bounds, None if near and near.discrete else near)
        logs = np.log(self.atoms)
        return Grid.weigh(logs, log_density(logs), discrete=True)


@inline
def bounded(eta: float) -> float:
    return min(max(eta, -LARGEST_ETA), LARGEST_ETA)
