"""Five firms' investment, 1935 to 1954, as a system of equations. It writes grunfeld.png.

The data are Grunfeld's, from statsmodels.
"""

import pandas as pd
from statsmodels.datasets import grunfeld

import onlinebayes as ob

FIRMS = {
    "General Motors": "gm",
    "Chrysler": "ch",
    "General Electric": "ge",
    "Westinghouse": "wh",
    "US Steel": "us",
}

panel = grunfeld.load_pandas().data
panel = panel.assign(firm=panel["firm"].map(FIRMS)).dropna()
years = panel.pivot(index="year", columns="firm")
years.columns = ["_".join(each) for each in years.columns]
formulas = {f: f"log(invest_{f}) ~ log(value_{f}) + log(capital_{f})" for f in FIRMS.values()}

print("Maximum likelihood\n", ob.sur_mle(formulas, years).round(3))

# Learn the first ten years, then forecast each later year before learning it.
models, scores = {}, {}
for errors in ("normal", "student-t", "dp-mixture"):
    model = models[errors] = ob.SUR(formulas, errors=errors, seed=0).update(years[:10])
    ahead = []
    for year in range(10, 20):
        ahead.append(model.score(years.iloc[[year]]))
        model.update(years.iloc[[year]])
    scores[errors] = pd.DataFrame(ahead)["log_score"].mean()
print("\nLog score a year ahead\n", pd.Series(scores).round(2))

model = models["student-t"]
print("\nStudent-t errors\n", model.summary().round(3))
print("\nError correlations\n", model.error_correlation()["mean"].round(2))
print("\nDo the two electrical firms respond alike to their value?")
print(model.contrast("ge:log(value_ge) - wh:log(value_wh)").iloc[0].round(3))

last = years.tail(1)
for title, given in {"alone": None, "given General Electric's": "ge"}.items():
    lower, upper = model.predictive(last, given=given).marginal("wh").interval(0.9)
    print(
        f"Westinghouse's log investment in 1954, {title}: {lower.item():.2f} to {upper.item():.2f}"
    )

model.plot().savefig("grunfeld.png")
