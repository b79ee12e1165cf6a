"""The ragweed findings of Murru and Wand (2025), checked against the exact posterior.

Run: python examples/count_paper_ragweed.py ragweed.csv [figure.png]

The data are `ragweed` in the R package HRW (Stark, Ryan, McDonald and Burge, 1997). The file needs
the columns in FORMULA, spelled so or in camel case, as in dayInSeason.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import onlinebayes as ob

LINEAR = ["temperature_residual", "rain", "wind_speed"]
FORMULA = f"pollen_count ~ s(day_in_season, by=year) + {' + '.join(LINEAR)}"


def read(path):
    rows = pd.read_csv(path)
    return rows.set_axis(
        rows.columns.str.replace(r"([A-Z])", r"_\1", regex=True).str.lower(), axis=1
    )


def curves(model, rows):
    """Each year's mean count by day, with the other variables at their means."""
    for year, season in rows.groupby("year"):
        days = season[["day_in_season", "year"]].assign(**rows[LINEAR].mean())
        table = np.exp(model.linear_predictor(days)[["mean", "lower", "upper"]])
        yield year, table.set_axis(days["day_in_season"])


def main(path, figure_path="count_paper_ragweed.png"):
    rows = read(path)
    model = ob.NegativeBinomialRegression(FORMULA, seed=0).update(rows)
    table = model.summary().join(ob.accuracy(model, rows)["accuracy"])
    print(table.round(3).to_string())
    clear = (table.loc[LINEAR, "lower"] > 0) | (table.loc[LINEAR, "upper"] < 0)
    print("\nLinear effects whose 95% interval excludes zero:", ", ".join(clear.index[clear]))
    print(f"P(2 < kappa < 5) = {model.kappa_atoms.loc[2.0:5.0].sum():.3f}")
    figure, axis = plt.subplots(layout="constrained")
    for year, curve in curves(model, rows):
        print(f"The curve for {year} peaks on day {curve['mean'].idxmax()}")
        axis.plot(curve["mean"], label=year)
        axis.fill_between(curve.index, curve["lower"], curve["upper"], alpha=0.2)
    axis.set(xlabel="day in season", ylabel="mean pollen count, with its 95% band")
    axis.legend(frameon=False)
    figure.savefig(figure_path)
    print("Wrote", figure_path)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
