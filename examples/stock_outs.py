"""Sales that sell out: a backtest with and without `censored=`, and next week's demand."""

import numpy as np
import pandas as pd

import onlinebayes as ob

FORMULA = "sold ~ promotion + drift(by=item)"


def simulate(n_days=70, n_items=20):
    """Demand wanders, and a day's sales stop at the stock. A shop would not know `demand`."""
    rng = np.random.default_rng(0)
    levels = [pd.date_range("2025-01-01", periods=n_days), range(n_items)]
    sales = pd.MultiIndex.from_product(levels, names=["day", "item"]).to_frame(index=False)
    sales["promotion"] = rng.random(len(sales)) < 0.15
    usual = rng.normal(1.5, 0.5, n_items)
    log_mean = usual + rng.normal(0, 0.03, (n_days, n_items)).cumsum(axis=0)
    mean = np.exp(log_mean.ravel() + 0.6 * sales.promotion)
    sales["demand"] = rng.negative_binomial(8, 8 / (8 + mean))
    stock = np.ceil(1.3 * np.exp(usual))[sales.item]
    return sales.assign(sold=np.minimum(sales.demand, stock), sold_out=sales.demand >= stock)


def main():
    sales = simulate()
    is_past = sales.day <= sales.day.max() - pd.Timedelta(days=7)
    past, coming = sales[is_past], sales[~is_past]
    print(f"{past.sold_out.mean():.0%} of the rows sold out.")

    naive = ob.NegativeBinomialRegression(FORMULA, time="day", seed=0)
    model = naive.blank(censored="sold_out")
    shares = {}
    for name, each in {"naive": naive, "censored": model}.items():
        found = ob.backtest(each, past, horizon="7d", origins=3)
        shares[name] = found.forecast.sum() / found.demand.sum()
        print(f"The {name} model forecast {shares[name]:.0%} of the real demand.")

    # Without the real demand, rival formulas that are both censored compare by their log scores.
    print(found.groupby("lead").log_score.mean().round(2))

    totals = model.update(past).totals(coming, by="item", quantiles=[0.9])
    print(totals.assign(demand=coming.groupby("item").demand.sum()).head().round(1))
    return shares


if __name__ == "__main__":
    main()
