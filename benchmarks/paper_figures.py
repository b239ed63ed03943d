"""Table 1 and Figures 1 to 4 of Melchiorre et al., from the output folders of the grids for their Tables 2 to 4.

python benchmarks/paper_figures.py table2 table3 table4 figures
"""

import csv
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from scipy.stats import spearmanr

from recbole_fairness import Run, load_run
from recbole_fairness.run.folder import RunFolder

PUBLISHED_SWEEP = {
    "lambda": [0, 2, 5, 10, 15, 20],
    "gender": ([0.789, 0.633, 0.574, 0.548, 0.548, 0.542], [0.0625, 0.0624, 0.0623, 0.0621, 0.0619, 0.0618]),
    "age": ([0.465, 0.463, 0.398, 0.320, 0.258, 0.232], [0.0625, 0.0626, 0.0619, 0.0609, 0.0600, 0.0594]),
}
"""The balanced accuracy and the NDCG of their Table 3 for ML-1M. Their Figure 1 plots the same for LFM2B-DB."""
PUBLISHED_CORRELATION, PUBLISHED_PLATEAU = -0.4, (0.7, 0.8)
FORMS = {"as published": "true", "our default": "false"}


def runs_of(grid: Path, **wanted: str) -> Iterator[tuple[dict[str, str], Run]]:
    for entry in json.loads((grid / "grid.json").read_text())["cells"]:
        if wanted.items() <= entry["cell"].items():
            yield entry["cell"], load_run(grid / entry["run"], strict=False)


def run_of(grid: Path, **wanted: str) -> Run:
    return next(runs_of(grid, **wanted))[1]


def groups_of(run: Run, attribute: str) -> pd.Series:
    users = pd.read_csv(run.path / "per_user.csv", dtype=str).drop_duplicates("user_id")
    return users.set_index("user_id")[f"group_{attribute}"]


def similarities(run: Run, hide: str) -> pd.DataFrame:
    """Each user's, to the user prototypes."""
    with tempfile.TemporaryDirectory() as folder:
        run.export(folder, hide=hide)
        with np.load(f"{folder}/user_vectors.npz") as stored:
            return pd.DataFrame(stored["vectors"][:, : run.results["protocol"]["probe_sees"]], stored["user_id"])


def means_by_gender(run: Run, hide: str) -> pd.DataFrame:
    return similarities(run, hide).groupby(groups_of(run, "gender")).mean()


def as_markdown(table: pd.DataFrame) -> str:
    rows = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    return "".join(f"| {' | '.join(str(cell).replace('|', ', ') for cell in row)} |\n" for row in rows)


def table_1(table2: Path) -> str:
    parts = []
    for attribute in ("gender", "age"):
        run = run_of(table2, attribute=attribute)
        population = RunFolder(run.path).population()
        counts = pd.Series((population.seen | population.test).counts.numpy(), population.user_ids)
        by_group = counts.groupby(groups_of(run, attribute)).agg(["size", "sum"])
        parts.append(by_group.loc[list(run.results["attributes"][attribute]["groups"])])
    everyone = pd.DataFrame(
        {"size": [len(counts)], "sum": [counts.sum()]}, [f"All, with {len(population.item_ids):,} items"]
    )
    table = pd.concat([everyone, *parts]).map("{:,}".format).reset_index()
    return as_markdown(table.set_axis(["Group", "Users", "Interactions"], axis=1))


def _probe_and_ndcg(run: Run, variant: str, attribute: str) -> tuple[float, float]:
    figures = run.results["variants"][variant]
    return figures["attributes"][attribute]["paper_probe"]["bacc"], figures["ranking"]["ndcg@10"]


def figure_1(table2: Path, table3: Path) -> Figure:
    figure = Figure((7, 4.4), layout="constrained")
    for column, attribute in zip(figure.subplots(2, 2, sharex=True).T, ("gender", "age"), strict=True):
        runs = {float(cell["mmd_lambda"]): run for cell, run in runs_of(table3, attribute=attribute)}
        points = [_probe_and_ndcg(runs[min(runs)], "base", attribute)]
        points += [_probe_and_ndcg(run, attribute, attribute) for run in runs.values()]
        default = run_of(table2, attribute=attribute, debias="mmd", as_published="false")
        for row, axes in enumerate(column):
            axes.plot([0, *runs], [point[row] for point in points], "o-", label="as published")
            theirs = PUBLISHED_SWEEP["lambda"]
            axes.plot(theirs, PUBLISHED_SWEEP[attribute][row], "s:", color="0.4", label="the paper's values")
            axes.axhline(_probe_and_ndcg(default, attribute, attribute)[row], color="C1", label="our default")
        column[0].set(title=attribute, ylabel="The probe's BAcc")
        column[1].set(ylabel="NDCG@10", xlabel="λ, each on its own scale")
    figure.axes[0].legend()
    return figure


def _correlation(run: Run, hide: str) -> float:
    return float(spearmanr(*means_by_gender(run, hide).to_numpy()).statistic)


def figure_2(table2: Path, table3: Path, table4: Path) -> Figure:
    figure = Figure((7, 2.8), layout="constrained")
    sweeps = ("mmd", table3, "mmd_lambda", "λ"), ("adv", table4, "adv_heads", "Heads of the adversary")
    for axes, (debias, grid, setting, label) in zip(figure.subplots(1, 2, sharey=True), sweeps, strict=True):
        runs = {float(cell[setting]): run for cell, run in runs_of(grid, attribute="gender")}
        correlations = [_correlation(runs[min(runs)], "none"), *(_correlation(run, "gender") for run in runs.values())]
        axes.plot([0, *runs], correlations, "o-", label="as published")
        default = run_of(table2, attribute="gender", debias=debias, as_published="false")
        axes.axhline(_correlation(default, "gender"), color="C1", label="our default")
        axes.plot(0, PUBLISHED_CORRELATION, "s", color="0.4", label="the paper's start")
        axes.axhspan(*PUBLISHED_PLATEAU, color="0.85", label="the paper's plateau")
        axes.set(title=debias, xlabel=label)
    figure.axes[0].set_ylabel("Spearman's ρ of the genders")  # noqa: RUF001
    figure.axes[1].legend()
    return figure


def figure_3(table2: Path) -> Figure:
    figure = Figure((7, 4.6), layout="constrained")
    for row, (form, flag) in zip(figure.subplots(2, 2, sharex=True, sharey=True), FORMS.items(), strict=True):
        run = run_of(table2, attribute="gender", debias="adv", as_published=flag)
        before = means_by_gender(run, "none")
        omega = (similarities(run, "gender") / similarities(run, "none")).groupby(groups_of(run, "gender")).mean()
        for axes, group in zip(row, before.index, strict=True):
            order = before.loc[group].sort_values(ascending=False).index
            axes.plot(before.loc[group, order].to_numpy(), color="0.5", label="mean similarity")
            axes.plot(omega.loc[group, order].to_numpy(), "o", markersize=3, label="mean ω")
            axes.axhline(1, color="black", linewidth=0.5)
            axes.set_title(f"{group}, {form}")
    figure.supxlabel("Prototypes, from the most to the least similar", size="medium")
    figure.axes[0].legend()
    return figure


def figure_4(table2: Path) -> str:
    runs = {form: run_of(table2, attribute="gender", debias="adv", as_published=flag) for form, flag in FORMS.items()}
    run = runs["as published"]
    folder = RunFolder(run.path)
    population, settings = folder.population(), folder.settings()
    items = pd.read_csv(Path(settings["data_path"], "ml-1m/ml-1m.item"), sep="\t", dtype=str, quoting=csv.QUOTE_NONE)
    names = pd.Series((items.iloc[:, 1] + ": " + items.iloc[:, 2]).to_numpy(), items.iloc[:, 0])
    users, chosen = population.test.pairs(torch.arange(len(population.user_ids)))
    tests = (
        pd.Series(np.array(population.item_ids)[chosen], np.array(population.user_ids)[users]).groupby(level=0).agg(set)
    )
    woman = tests[groups_of(run, "gender").eq("F")].map(len).ge(10).idxmax()

    prototypes = {own["prototype"]: own["items"] for own in run.explain(woman)["prototypes"]}
    typical = {}
    for group, means in means_by_gender(run, "none").iterrows():
        for end, place in (("most", means.argmax()), ("least", means.argmin())):
            own = prototypes[min(prototypes) + place]
            typical[f"{group}, {end} similar: prototype {place}"] = [names[item["item_id"]] for item in own]

    before = run.recommend(woman, hide="none")["item_id"].tolist()
    lists = {"before": before} | {form: own.recommend(woman)["item_id"].tolist() for form, own in runs.items()}
    marked = {
        title: [
            names[item] + " (new)" * (item not in before) + " **(test hit)**" * (item in tests[woman]) for item in own
        ]
        for title, own in lists.items()
    }
    about = f"The top ten of user {woman}, the first woman with ten test items:"
    return f"{as_markdown(pd.DataFrame(typical))}\n{about}\n\n{as_markdown(pd.DataFrame(marked))}"


def main(table2: Path, table3: Path, table4: Path, output: Path) -> None:
    output.mkdir(exist_ok=True)
    (output / "table1.md").write_text(table_1(table2), encoding="utf-8")
    figure_1(table2, table3).savefig(output / "figure1.pdf")
    figure_2(table2, table3, table4).savefig(output / "figure2.pdf")
    figure_3(table2).savefig(output / "figure3.pdf")
    (output / "figure4.md").write_text(figure_4(table2), encoding="utf-8")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
