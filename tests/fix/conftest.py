import numpy as np
import pandas as pd
import pytest

USERS, ITEMS, WIDTH, DEPTH = 600, 150, 8, 30


class Shop:
    """A small system's files in the working directory, and the three commands on them."""

    ids = np.arange(1, USERS + 1)
    is_female = ids % 2 == 1
    gender = pd.Series(np.where(is_female, "F", "M"), pd.Index(ids, name="user_id"), name="gender")

    def __init__(self, cli):
        self.cli, self.rng = cli, np.random.default_rng(0)
        self.items = self.rng.normal(size=(ITEMS, WIDTH))
        self.vectors = self.new_model()
        self.candidates = self.best(self.vectors)
        self.labels("users.csv", self.gender)
        self.save("vectors.npz", self.vectors)
        self.candidates.to_csv("candidates.csv", index=False)

    def new_model(self):
        direction = self.rng.normal(size=WIDTH)
        shift = np.outer(np.where(self.is_female, 1.2, -1.2), direction / np.linalg.norm(direction))
        return (self.rng.normal(size=(USERS, WIDTH)) + shift).astype("f4")

    def noise(self):
        return self.rng.normal(size=(USERS, WIDTH)).astype("f4")

    def best(self, vectors, depth=DEPTH):
        scores = vectors @ self.items.T
        order = np.argsort(-scores, axis=1)[:, :depth]
        ranks = {"user_id": self.ids.repeat(depth), "rank": np.tile(np.arange(1, depth + 1), USERS)}
        return pd.DataFrame(
            ranks | {"item_id": order.ravel() + 1, "score": np.take_along_axis(scores, order, 1).ravel()}
        )

    def save(self, name, vectors, users=slice(None)):
        np.savez(name, user_id=self.ids[users], vectors=vectors[users])
        return f"--vectors={name}"

    def labels(self, name, values):
        pd.DataFrame({"user_id": self.ids, "gender": np.asarray(values)}).to_csv(name, index=False)
        return f"--users={name}"

    def sellers(self, names):
        pd.DataFrame({"item_id": range(1, len(names) + 1), "seller": names}).to_csv("sellers.csv", index=False)
        return "--debias=item_exposure", "--item_attribute=seller", "--items=sellers.csv", "--candidates=candidates.csv"

    def _attacking(self, command, *flags, status):
        printed = self.cli(command, "--users=users.csv", "--attribute=gender", "--attackers=lda", *flags, status=status)
        return " ".join((printed.out + printed.err).split())

    def audit(self, *flags, status=0):
        return self._attacking("audit", *flags, status=status)

    def fit(self, *flags, status=0):
        return self._attacking("fit", "--output=fix", "--overwrite", *flags, status=status)

    def apply(self, *flags, status=0):
        output = "out.npz" if any(flag.endswith(".npz") for flag in flags) else "out.csv"
        printed = self.cli("apply", "fix", "--users=users.csv", f"--output={output}", *flags, status=status)
        return printed.out + printed.err

    @property
    def applied(self):
        return np.load("out.npz")["vectors"]


@pytest.fixture
def shop(cli):
    return Shop(cli)
