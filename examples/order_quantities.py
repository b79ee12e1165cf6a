"""Demand for many series: a backtest, totals for each store, and how much of each item to order."""

import numpy as np
import pandas as pd

import onlinebayes as ob

STATIC = "sold ~ promotion + (1 + promotion | store:item)"
DRIFTING = f"{STATIC} + drift() + drift(by=store:item)"
COST_OF_SHORTAGE = 3.0
COST_OF_SURPLUS = 1.0


def simulate(n_days=140, n_items=50):
    """Each series wanders, and all share a shock each day."""
    rng = np.random.default_rng(0)
    levels = [pd.date_range("2025-01-01", periods=n_days), ["north", "south"], range(n_items)]
    sales = pd.MultiIndex.from_product(levels, names=["day", "store", "item"]).to_frame(index=False)
    sales["promotion"] = rng.random(len(sales)) < 0.1
    log_mean = rng.normal(1, 0.5, 2 * n_items) + rng.normal(0, 0.15, (n_days, 1))
    log_mean += rng.normal(0, 0.04, log_mean.shape).cumsum(axis=0)
    return sales.assign(sold=rng.poisson(np.exp(log_mean.ravel() + 0.5 * sales.promotion)))


def main():
    sales = simulate()
    is_past = sales.day <= sales.day.max() - pd.Timedelta(days=7)
    past, coming = sales[is_past], sales[~is_past]

    for formula in (STATIC, DRIFTING):
        model = ob.NegativeBinomialRegression(formula, time="day", seed=0)
        found = ob.backtest(model, past, horizon="7d", origins=4)
        print(f"CRPS {found.crps.mean():.3f}: {formula}")

    model.update(past)
    print(model.totals(coming, by="store").assign(sold=coming.groupby("store").sold.sum()))

    service_level = COST_OF_SHORTAGE / (COST_OF_SHORTAGE + COST_OF_SURPLUS)
    orders = model.totals(coming, by=["store", "item"], quantiles=[service_level])[service_level]
    print(orders.head())
    enough = coming.groupby(["store", "item"]).sold.sum() <= orders
    print(f"The order met the week's demand in {enough.mean():.0%} of the series.")


if __name__ == "__main__":
    main()
