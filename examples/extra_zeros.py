"""A zero-inflated mixed model, from the check that calls for it to its effects and plots.

Nestlings beg when a parent comes. A brood that has been fed often stays silent altogether.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import onlinebayes as ob

FORMULA = "calls ~ food + s(arrival) + offset(log(brood)) + (1 | nest)"


def simulate(n_visits=900, n_nests=30):
    rng = np.random.default_rng(0)
    nest = rng.integers(n_nests, size=n_visits)
    is_fed = rng.random(n_visits) < 0.5
    arrival = rng.uniform(22, 29, n_visits)
    brood = rng.integers(2, 8, n_nests)[nest]
    log_rate = 0.7 - 0.3 * is_fed + 0.4 * np.cos(arrival) + rng.normal(0, 0.3, n_nests)[nest]
    is_silent = rng.logistic(size=n_visits) < -2.5 + 2 * is_fed
    calls = ~is_silent * rng.negative_binomial(3, 3 / (3 + brood * np.exp(log_rate)))
    food = np.where(is_fed, "satiated", "deprived")
    columns = {"calls": calls, "food": food, "arrival": arrival, "brood": brood, "nest": nest}
    return pd.DataFrame(columns)


def main(folder=Path("output")):
    visits = simulate()
    plain = ob.NegativeBinomialRegression(FORMULA, seed=0).update(visits)
    print(plain.check(visits).round(3), end="\n\n")  # too many zeros

    model = plain.blank(zero_inflation="~ food").update(visits)
    print(ob.compare({"plain": plain, "inflated": model}, visits).round(1), end="\n\n")
    print(model.check(visits).round(3), end="\n\n")
    print(model.summary(exp=True).round(2), end="\n\n")
    print(model.term_summary().round(3), end="\n\n")

    meals = {"food": ["deprived", "satiated"]}
    logits = model.linear_predictor(meals, part="zero")["mean"]
    print("The chance of a silent brood:", (1 / (1 + np.exp(-logits))).round(2).tolist())
    ratio = model.average_prediction(visits, vary=meals, compare="ratio")
    print("Calls when fed, against when hungry, through both parts:", ratio.round(2), sep="\n")

    folder.mkdir(exist_ok=True)
    model.plot().savefig(folder / "calls.png")
    model.plot_check(visits).savefig(folder / "calls_check.png")
    return ratio


if __name__ == "__main__":
    main()
