"""SUR on weather stations, each summer held out in turn: python -m benchmarks.sur_accuracy"""

from benchmarks.harness import DATA, skip  # isort: skip

import warnings

import numpy as np
import pandas as pd

import onlinebayes as ob

SEOUL = DATA / "seoul_tmax.csv"


def held_out(rows, systems, errors):
    """The RMSE and the mean log score, over all summers. Each system is fitted alone."""
    squares, log_score = 0.0, 0.0
    for _, summer in rows.groupby(rows["date"].str[:4]):
        for formulas in systems:
            model = ob.SUR(formulas, errors=errors, seed=0).update(rows.drop(summer.index))
            score = model.sample(1000).score(summer)
            squares += len(summer) * score["rmse"] ** 2 / len(systems)
            log_score += len(summer) * score["log_score"]
    return np.sqrt(squares / len(rows)), log_score / len(rows)


def main():
    if not SEOUL.exists():
        return skip("../shared/data/seoul_tmax.csv")
    warnings.simplefilter("ignore", ob.FitWarning)
    rows = pd.read_csv(SEOUL)
    rows["mean_fc"] = rows.filter(like="fc_").mean(axis=1)
    plain = [f"{name} ~ fc{name[3:]}" for name in rows.filter(like="obs_")]
    cured = [f"{formula} + mean_fc" for formula in plain]
    print("\n## Seoul\n\n| Model | Errors | RMSE | Log score |\n|---|---|---|---|")
    for name, systems, errors in [
        ("Each station alone", [[formula] for formula in plain], "normal"),
        ("SUR", [plain], "normal"),
        ("SUR", [plain], "dp-mixture"),
        ("SUR, with the mean forecast", [cured], "normal"),
        ("SUR, with the mean forecast", [cured], "dp-mixture"),
    ]:
        rmse, log_score = held_out(rows, systems, errors)
        print(f"| {name} | {errors} | {rmse:.2f} | {log_score:.2f} |", flush=True)


if __name__ == "__main__":
    main()
