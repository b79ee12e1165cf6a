"""Thousands of small groups under laws with several predictors, against quadrature.

Each group's effect is integrated out. With so many, the posterior of the intercepts, log kappa and
the log sd is then normal about the likelihood's peak.
"""

import numpy as np
from scipy import special

import onlinebayes as ob
from tests.reference.compound_counts import probability, simulate

# Options, and the form.
LAWS = {
    "NB1": ({"variance": "linear"}, (2, 0)),
    "Extra zeros": ({"zero_inflation": "~ 1"}, (1, 1)),
    "A hurdle": ({"hurdle": "~ 1"}, (1, 2)),
}
SHAPES = (6000, 2, 1.6, 0.5), (4000, 3, 1, 0.6), (4000, 3, 0.3, 0.8), (2000, 6, 1, 0.5)
"""Groups, rows in each, the log mean and its sd."""

NAMES = ["Intercept", "kappa", "sd(1|g)", "zero(Intercept)"]
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(40)
NUDGE = 1e-3


def peak(form, by_group, start):
    """Of the likelihood, by Newton's method, and the sds there."""
    patterns, counts = np.unique(np.sort(by_group).astype(int), axis=0, return_counts=True)
    values = np.arange(patterns.max() + 1)[:, None]

    def log_likelihood(at):
        log_mean, log_kappa, log_sd, *logit = at
        etas = log_mean + np.exp(log_sd) * NODES
        logs = np.log(probability(form, values, etas, log_kappa, sum(logit)) + 1e-300)
        return counts @ special.logsumexp(logs[patterns].sum(axis=1), axis=1, b=WEIGHTS)

    def slopes(function, at):
        steps = NUDGE * np.eye(len(at))
        return np.array([function(at + each) - function(at - each) for each in steps]) / 2 / NUDGE

    at = start
    for _ in range(3):
        cov = np.linalg.inv(-slopes(lambda x: slopes(log_likelihood, x), at))
        at = at + cov @ slopes(log_likelihood, at)
    return at, np.sqrt(cov.diagonal())


def compare(options, form, shape, rng):
    """Our sds over the true ones, and the shifts of our means in those."""
    n_groups, size, log_mean, sd = shape
    g = np.arange(n_groups).repeat(size)
    etas = rng.normal(log_mean, sd, n_groups)[g]
    y = simulate(rng, form, etas, 0 * etas + 0.7, 0 * etas - 1)
    model = ob.NegativeBinomialRegression("y ~ (1 | g)", **options).update({"y": y, "g": g})
    means, sds = model.summary().filter(NAMES, axis=0)[["mean", "sd"]].to_numpy(copy=True).T
    sds[1:3] /= means[1:3]
    means[1:3] = np.log(means[1:3])
    true_means, true_sds = peak(form, y.reshape(n_groups, size), means)
    return sds / true_sds, np.abs(means - true_means) / true_sds


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    print("| Law | Intercept | log κ | log sd | Largest shift |\n|---|---|---|---|---|")
    for name, law in LAWS.items():
        ratios, shifts = zip(*(compare(*law, shape, rng) for shape in SHAPES), strict=True)
        cells = [f"{min(each):.2f}, {max(each):.2f}" for each in np.transpose(ratios)[:3]]
        print(f"| {name} | {' | '.join(cells)} | {np.max(shifts):.2f} |")
