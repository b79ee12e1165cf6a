"""How food spending follows income, at each quantile, in Engel's Belgian households of 1857.

Needs statsmodels, for the data, and matplotlib. Saves engel_quantiles.png.
"""

import numpy as np
from statsmodels.datasets import engel

import onlinebayes as ob

households = engel.load_pandas().data
quantiles = np.arange(0.1, 0.95, 0.1)
model = ob.QuantileRegression("log(foodexp) ~ log(income)", quantiles=quantiles, seed=1)

# Rows may come in pieces. Each `sample` goes on from where the chains stood.
for start in range(0, len(households), 120):
    model.update(households[start : start + 120]).sample()

print("The income elasticity of food spending")
print(model.summary().xs("log(income)", level=1).round(3))

print("\nIs it greater among the heavy spenders?")
print(model.contrast("0.9:log(income) - 0.1:log(income)").round(3).to_string())

print("\nDeciles of food spending at an income of 1,000 francs")
print(np.exp(model.predict({"income": 1000.0})[0]).round())

model.plot().savefig("engel_quantiles.png")
