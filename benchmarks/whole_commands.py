"""Whole commands, as a user runs them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from against_baselines import solve_exposure
from harness import COMMAND, Bench, Cost
from synthetic import write_tables

from recbole_fairness import Run, load_run

_GROWTH_EPOCHS = 60


def _describe(cost: Cost, run: Run) -> Iterator[str]:
    yield "{users:,} users, {items:,} items, {train:,} training interactions: ".format(**run.results["dataset"]) + str(
        cost
    )
    yield "  " + ", ".join(f"{stage} {seconds:.0f} s" for stage, seconds in run.results["seconds"].items())
    for name, variant in run.results["variants"].items():
        gender = variant["attributes"]["gender"]
        leaks = ", ".join(
            f"{key} {gender[key]['bacc']:.3f}" for key in ("paper_probe", "vector_leakage", "list_leakage")
        )
        yield f"  {name}: NDCG@10 {variant['ranking']['ndcg@10']:.4f}, {leaks}"


def _on_generated(bench: Bench, users: int) -> tuple[Cost, Run]:
    folder = bench.new_folder()
    bench.command(*write_tables(folder, users, 2000, 60 * users))
    output = bench.new_folder()
    fixed = f"--epochs={_GROWTH_EPOCHS}", f"--stopping_step={_GROWTH_EPOCHS}"
    cost = bench.command(
        "--dataset=generated", f"--data_path={folder}", "--debias=adv", *fixed, f"--output_dir={output}"
    )
    return cost, load_run(output, strict=False)


def _beside(name: str, old: Sequence[Cost], new: Sequence[Cost]) -> str:
    """The quickest of each, since whatever else runs on the machine can only add time."""
    before, now = (min(costs, key=lambda cost: cost.seconds) for costs in (old, new))
    rounds = ", ".join(f"{b.seconds / a.seconds:.2f}" for a, b in zip(old, new, strict=True))
    return f"{name}: {before} before, {now} now: {now.seconds / before.seconds:.2f} of the time (by round: {rounds})"


def main_command(bench: Bench) -> Iterator[str]:
    """Two releases take turns. A script imports the package that lies beside it, so each runs its own code."""
    if bench.other_release is None:
        yield from _describe(*bench.main_command("ml-1m", bench.data_path))
        return
    programs = {"old": bench.other_release / COMMAND.name, "new": COMMAND}
    costs = defaultdict[str, list[Cost]](list)
    for _ in range(3):
        for name, program in programs.items():
            cost, run = bench.main_command("ml-1m", bench.data_path, program)
            costs[name].append(cost)
    yield _beside("the main command", costs["old"], costs["new"])
    yield from _describe(cost, run)


def growth(bench: Bench) -> Iterator[str]:
    """The main command, for a fixed number of epochs."""
    start = 6000 if bench.full else 600
    small, large = (_on_generated(bench, users) for users in (start, 10 * start))
    yield from _describe(*small)
    yield from _describe(*large)
    time_ratio, memory_ratio = large[0].seconds / small[0].seconds, large[0].peak_bytes / small[0].peak_bytes
    yield f"ten times the users and interactions: {time_ratio:.1f} times the time, {memory_ratio:.1f} times the memory"


def lfm_shaped(bench: Bench) -> Iterator[str]:
    """The main command and the exposure solver, on generated data of the size of the papers' LFM-2b."""
    bench.command(*write_tables(folder := bench.new_folder(), 16_258, 99_824, 2_339_540))
    cost, run = bench.main_command("generated", folder)
    yield from _describe(cost, run)
    yield solve_exposure(run)


def importing(bench: Bench) -> Iterator[str]:
    yield f"10,000,000 rows of CSV: {bench.command(*write_tables(bench.new_folder(), 100_000, 50_000, 10_000_000))}"


BENCHMARKS = {"main": main_command, "growth": growth, "lfm": lfm_shaped, "import": importing}
