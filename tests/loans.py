"""Made-up loans and prices, and models that several tests share."""

from functools import cache, partial
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pandas as pd

from gnn_pl import AdditiveNetwork, Run, TableData

SIGNS = {"income": -1, "debt": 1, "applied": 1}


def loans(rows=2000, seed=0):
    """The true risk breaks each of `SIGNS` somewhere, so only a constraint can hold them."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "loan_id": [f"L{seed}-{i}" for i in range(rows)],
            "income": random.lognormal(3, 0.4, rows).round(2),
            "debt": random.beta(2, 5, rows).round(3),
            "home": random.choice(["own", "rent", "parents"], rows),
            "applied": np.datetime64("2022-01-01") + random.integers(900, size=rows),
            "luck": random.normal(size=rows).round(3),
        }
    )
    risk = (
        np.where(frame.home == "own", -2, 7) * frame.debt
        + np.sin(frame.income / 3)
        - frame.income / 15
    )
    risk += np.sin((frame.applied - pd.Timestamp("2022-01-01")).dt.days / 50)
    frame["status"] = np.where(random.logistic(size=rows) < risk - 1, "default", "repaid")
    frame["price"] = (100 * np.exp(risk / 3) * random.gamma(8, 1 / 8, rows)).round(2)
    frame.loc[::25, "income"] = np.nan
    frame.loc[1::400, "debt"], frame.loc[2::400, "debt"] = 5000, -5000
    return frame


@cache
def trained(target, constrained=False, network=AdditiveNetwork, rows=2000, **settings):
    loans(rows).to_csv(path := Path(mkdtemp(), "loans.csv"), index=False)
    data = TableData(
        path=path, target=target, ignore={"status": "price", "price": "status"}[target]
    )
    network = partial(network, monotone=SIGNS) if constrained else network
    run = Run(data=data, progress=False, **{"ensemble": 2} | settings)
    return run.fit(network, max_epochs=6)
