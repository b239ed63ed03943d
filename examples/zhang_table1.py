"""The synthetic experiment of Zhang et al. (their Table 1), beside the published figures. It also draws their Figure 1.

A label depends half on two features and half on the group. A network learns it, the convex program
halves the gap between the groups' P(y = 1), and the network is then fitted to the program's solution.
"""

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

from recbole_fairness import solve_program

MIXING, RHO, VARIANCE = 0.5, 0.2, 0.1
TRAIN, VALID, SEEDS = 500, 5000, 8
PUBLISHED = {
    "train gap": (0.416, None, 0.217),
    "valid gap": (0.388, 0.148, 0.217),
    "train accuracy": (0.750, None, 0.716),
    "valid accuracy": (0.740, 0.548, 0.738),
}


def chances_of(inputs: Tensor) -> tuple[Tensor, Tensor]:
    """The fair P(y = 1), which ignores the group, and the unfair one, from which labels are drawn."""
    gamma = torch.sigmoid(2 * inputs[:, 0])  # the paper's ratio of two unit Gaussians at (1, 0) and (-1, 0)
    fair = 1 - gamma + RHO * torch.sign(gamma - 0.5) * (gamma - 0.5) ** 2
    return fair, MIXING * fair + (1 - MIXING) * inputs[:, 2]


def draw(count: int) -> tuple[Tensor, Tensor]:
    """Inputs (two features, then the group) and labels."""
    x = VARIANCE**0.5 * torch.randn(count, 2)
    x[:, 0] += 2 * torch.randint(2, (count,)) - 1
    inputs = torch.column_stack([x, torch.randint(2, (count,)).float()])
    return inputs, torch.bernoulli(chances_of(inputs)[1])


def figure_1() -> Figure:
    torch.manual_seed(0)
    inputs, labels = draw(TRAIN)
    fair, unfair = chances_of(inputs)
    figure = Figure((7, 4.4), layout="constrained")
    top, bottom = figure.subfigures(2)
    colourings = {"Noisy label": labels, "Fair P(y = 1)": fair, "Unfair P(y = 1)": unfair}
    for axes, (title, colours) in zip(top.subplots(1, 3, sharey=True), colourings.items(), strict=True):
        dots = axes.scatter(inputs[:, 0], inputs[:, 1], 6, colours, vmin=0, vmax=1)
        axes.set(title=title, xlabel="$x_1$")
    top.axes[0].set_ylabel("$x_2$")
    top.colorbar(dots, ax=top.axes)
    for feature, axes in enumerate(bottom.subplots(1, 2, sharey=True)):
        for group, shape in enumerate("o^"):
            members = inputs[:, 2] == group
            axes.scatter(inputs[members, feature], unfair[members], 6, marker=shape, label=f"s = {group}")
        axes.set_xlabel(f"$x_{feature + 1}$")
    bottom.axes[0].set_ylabel("Unfair P(y = 1)")
    bottom.axes[0].legend()
    return figure


def fit(network: nn.Module, inputs: Tensor, targets: Tensor) -> None:
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(100):
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy(network(inputs)[:, 0], targets).backward()
        optimizer.step()


def gap(chances: Tensor, inputs: Tensor) -> float:
    return abs(float(chances[inputs[:, 2] == 1].mean() - chances[inputs[:, 2] == 0].mean()))


def experiment(seed: int) -> np.ndarray:
    """Rows as in PUBLISHED; columns for the base network, the program and the debiased network."""
    torch.manual_seed(seed)
    train, valid = draw(TRAIN), draw(VALID)
    network = nn.Sequential(nn.Linear(3, 16), nn.ReLU(), nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 1), nn.Sigmoid())
    fit(network, *train)
    base = [network(inputs)[:, 0].detach() for inputs, _ in (train, valid)]

    p = torch.column_stack([1 - base[0], base[0]]).double().numpy()
    y, offsets = solve_program(p, train[0][:, 2].long().numpy(), np.full(2, gap(base[0], train[0]) / 2))
    # The program's multipliers carry its solution over to new points.
    shift = torch.tensor(offsets[:, 1] - offsets[:, 0])[valid[0][:, 2].long()]
    solved = [torch.tensor(y[:, 1]).float().clamp(0, 1), torch.sigmoid(base[1].logit() + shift)]

    fit(network, train[0], solved[0])
    debiased = [network(inputs)[:, 0].detach() for inputs, _ in (train, valid)]
    columns = []
    for chances in (base, solved, debiased):
        parts = list(zip(chances, (train, valid), strict=True))
        gaps = [gap(chance, inputs) for chance, (inputs, _) in parts]
        columns.append(gaps + [float(((chance > 0.5) == labels).float().mean()) for chance, (_, labels) in parts])
    return np.array(columns).T


if __name__ == "__main__":
    results = np.array([experiment(seed) for seed in range(SEEDS)])
    print(f"Mean ± sd over {SEEDS} seeds (published)")
    print(f"{'':16}{'base':26}{'program':26}debiased network")
    for (name, published), means, spreads in zip(
        PUBLISHED.items(), results.mean(0), results.std(0, ddof=1), strict=True
    ):
        cells = (f"{m:.3f} ± {s:.3f} ({p or '-'})" for m, s, p in zip(means, spreads, published, strict=True))
        print(f"{name:16}" + "".join(f"{cell:26}" for cell in cells))
    print("The generator's true gap is 0.5, and its best possible accuracy 0.75. docs/methods.md explains the rest.")
    figure_1().savefig("zhang_figure1.pdf")
    print("Wrote zhang_figure1.pdf.")
