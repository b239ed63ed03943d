"""Write two made-up tables, orders.csv and customers.csv, to try docs/data.md with."""

import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
customers = pd.DataFrame({"Customer ID": [f"{n:04}" for n in range(400)], "Gender": rng.choice(["F", "M"], 400)})
customers["Age"] = rng.integers(16, 70, 400)
tastes = rng.normal(size=(400, 3)) + (customers[["Gender"]] == "F").to_numpy()
bought = np.argsort(-(tastes @ rng.normal(size=(3, 150)) + rng.gumbel(size=(400, 150))))[:, :20]
orders = pd.DataFrame({"Customer ID": customers["Customer ID"].repeat(20), "Product": [f"P{n}" for n in bought.flat]})
orders["Date"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(10**7, size=len(orders)), "s")
orders.to_csv("orders.csv", index=False)
customers.to_csv("customers.csv", index=False)
