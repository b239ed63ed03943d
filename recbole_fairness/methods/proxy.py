"""The one place where a blind method reads labels: it learns a proxy of them, and then works against the proxy.

The proxy is not the best fit, but a random draw near it from the fits that the labels leave plausible. Working against
the best fit would make the groups exactly alike among the fit's users, which an attacker can detect. After a draw, they
differ about as they would under the true relation: by chance.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from recbole_fairness.data.groups import UNKNOWN, Segments, judged
from recbole_fairness.data.linear_algebra import covariance, regression

_USERS_A_TERM = 4
_LEADING = 12
"""With few labels, a difference in the first features is lost among the noise of all, so they are tested alone."""
_KNOTS = (-1.0, 0.0, 1.0)
_CLEAR = 2.0
"""A contrast counts if its evidence lies this far above the usual most of chance. Noise passes a test once in 300."""
SPREAD_OF_DRAW = 0.5
"""As a share of the posterior's. At 1 the fit's users look most like chance, and at 0 new users leak least."""
_RIDGE = 1e-6


@dataclass(frozen=True, kw_only=True)
class Proxy:
    """From a user's features to their proxy scores: a number for each way in which the groups clearly differ.

    Each is scaled so that its covariance with a standardised feature is how far that feature parts the groups, in
    standard deviations.
    """

    reader: Tensor
    """Features x proxy scores: a first, linear proxy."""
    slopes: Tensor
    """Features x proxy scores."""
    bends: Tensor
    """Bends of the first proxy x proxy scores, since a probability levels off at both ends."""
    offset: Tensor

    @classmethod
    def joined(cls, guesses: Sequence[Self], features: Tensor) -> Self:
        """The proxy scores of all of them, side by side. Without any, there are no proxy scores."""
        none = features.new_zeros(features.shape[1], 0)
        return cls(
            reader=torch.cat([none, *(proxy.reader for proxy in guesses)], dim=1),
            slopes=torch.cat([none, *(proxy.slopes for proxy in guesses)], dim=1),
            bends=torch.block_diag(none[:0], *(proxy.bends for proxy in guesses)),
            offset=torch.cat([features.new_zeros(0), *(proxy.offset for proxy in guesses)]),
        )

    def __call__(self, features: Tensor) -> Tensor:
        return features @ self.slopes + _bends(features @ self.reader) @ self.bends + self.offset


def learn_proxy(
    features: Tensor,
    segments: Segments,
    users: Tensor,
    *,
    tolerated: float,
    extras: Sequence[Tensor] = (),
    spread: float = SPREAD_OF_DRAW,
) -> tuple[Proxy, Tensor]:
    """The proxy for all hidden attributes, and the centred proxy scores of `users`.

    `features` has a row for each of them, with standardised, uncorrelated columns, the main ones first. `extras` are
    further blocks of columns. They enter the returned scores, and are no part of the proxy itself. A contrast
    that parts the groups by less than `tolerated` is left alone.
    """
    guesses, proxy_scores = [], [features[:, :0]]
    for codes, undecided in _contrasts(segments, users):
        labelled = _Labelled(features=features, extras=extras, known=codes != UNKNOWN)
        targets = labelled.clear_contrasts(codes[labelled.known], undecided, tolerated)
        if targets.shape[1]:
            proxy, own_proxy_scores = labelled.fit(targets, spread)
            guesses.append(proxy)
            proxy_scores.append(own_proxy_scores)
    all_proxy_scores = torch.cat(proxy_scores, dim=1)
    return Proxy.joined(guesses, features), all_proxy_scores - all_proxy_scores.mean(dim=0)


def _contrasts(segments: Segments, users: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """The users' groups, and contrasts for those who have one: in each attribute, and in their conjunction."""
    of_attributes = [codes[users] for codes in segments.codes()]
    for codes, numbers in itertools.zip_longest(of_attributes, segments.values):
        known = codes != UNKNOWN
        if known.any():
            columns = functional.one_hot(codes[known]).double()
            if numbers is not None:
                own = numbers.to(users.device)[users][known]
                columns = torch.cat([columns, ((own - own.mean()) / own.std())[:, None]], dim=1)
            yield codes, _uncorrelated(columns)
    combinations = judged(segments.whole()[users])
    known = combinations != UNKNOWN
    if of_attributes[1:] and known.any():
        alone = torch.cat([functional.one_hot(codes[known]).double() for codes in of_attributes], dim=1)
        together = functional.one_hot(combinations[known]).double()
        yield combinations, _uncorrelated(together - alone @ regression(alone, together))


@dataclass(frozen=True, kw_only=True)
class _Labelled:
    """The users of a fit, of whom the mask `known` marks those with a label for one attribute."""

    features: Tensor
    extras: Sequence[Tensor]
    known: Tensor

    @property
    def most_terms(self) -> int:
        return int(self.known.sum()) // _USERS_A_TERM

    @property
    def main(self) -> Tensor:
        """As many of the features as these labels can bear."""
        return self.features[:, : self.most_terms]

    def clear_contrasts(self, codes: Tensor, undecided: Tensor, tolerated: float) -> Tensor:
        """Labelled users x proxies: the mixtures of the groups that some block of columns tells apart beyond doubt."""
        found = [self.features[self.known, :0]]
        if not self.main.shape[1] or len(codes.unique()) < 2:
            return found[0]
        for block in (self.main, self.main[:, :_LEADING], *self.extras):
            if undecided.shape[1] and block.shape[1]:
                clear, undecided = _told_apart(block[self.known, : self.most_terms], undecided, codes, tolerated)
                found.append(clear)
        return torch.cat(found, dim=1)

    def fit(self, targets: Tensor, spread: float) -> tuple[Proxy, Tensor]:
        """A regression in blocks, each of which explains what those before it have left."""
        evidence, to_slopes = _evidence(self.main[self.known], targets)
        unexplained = targets.var(dim=0) - evidence.square().sum(dim=0) / len(targets)
        noise = unexplained.clamp(min=0.01 * targets.var(dim=0)).sqrt()
        of_main = _draw(evidence / noise, spread) * noise
        reader = to_slopes @ of_main
        reader = reader / (self.main @ reader).std(dim=0).clamp(min=1e-12)

        blocks = [self.main, _bends(self.main @ reader)]
        for block in self.extras:
            room = self.most_terms - sum(own.shape[1] for own in blocks)
            blocks.append(block[:, : max(room, 0)])
        sizes = [block.shape[1] for block in blocks]
        terms = torch.cat(blocks, dim=1)
        evidence, to_slopes = _evidence(terms[self.known], targets)
        of_others = [_draw(part / noise, spread) * noise for part in evidence.split(sizes)[1:]]
        slopes = to_slopes @ torch.cat([of_main, *of_others])

        main_slopes, bends, *_ = slopes.split(sizes)
        unused = (0, 0, 0, self.features.shape[1] - sizes[0])
        proxy = Proxy(
            reader=functional.pad(reader, unused),
            slopes=functional.pad(main_slopes, unused),
            bends=bends,
            offset=-(blocks[0] @ main_slopes + blocks[1] @ bends).mean(dim=0),
        )
        return proxy, terms @ slopes


def _told_apart(terms: Tensor, targets: Tensor, codes: Tensor, tolerated: float) -> tuple[Tensor, Tensor]:
    """The mixtures of the targets that the terms clearly tell apart, scaled as proxy scores, and the others."""
    evidence, _ = _evidence(terms, targets)
    squared_strengths, mixtures = (part.flip(-1) for part in torch.linalg.eigh(evidence.T @ evidence))
    contrasts = targets @ mixtures
    by_chance = sum(size**0.5 for size in evidence.shape)
    # With the groups weighed alike, twice a contrast's spread is the distance between two groups' values of it.
    weights = 1 / codes.bincount()[codes].double()
    distances = 2 * torch.cov(contrasts.T, aweights=weights, correction=0).reshape(len(mixtures), -1).diag().sqrt()
    correlations = ((squared_strengths - len(evidence)).clamp(min=0) / len(codes)).sqrt()
    is_clear = (squared_strengths > (by_chance + _CLEAR) ** 2) & (correlations * distances > tolerated)
    return (contrasts * distances)[:, is_clear], contrasts[:, ~is_clear]


def _uncorrelated(columns: Tensor) -> Tensor:
    """Users x contrasts of unit variance."""
    variances, axes = torch.linalg.eigh(covariance(columns))
    varying = variances > 1e-9
    return (columns - columns.mean(dim=0)) @ axes[:, varying] / variances[varying].sqrt()


def _bends(first_proxy: Tensor) -> Tensor:
    return torch.stack([(first_proxy - knot).clamp(min=0) for knot in _KNOTS], dim=2).flatten(1)


def _evidence(terms: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Terms x targets: what each term adds to those before it, with errors of the targets' own spread.

    Also the matrix that makes a regression's slopes of that.
    """
    centred = terms - terms.mean(dim=0)
    identity = torch.eye(terms.shape[1], dtype=terms.dtype, device=terms.device)
    root = torch.linalg.cholesky(centred.T @ centred + _RIDGE * len(terms) * identity)
    to_slopes = torch.linalg.solve_triangular(root, identity, upper=False).T
    return to_slopes.T @ (centred.T @ targets), to_slopes


def _draw(evidence: Tensor, spread: float) -> Tensor:
    """Plausible true effects, given measured ones with errors of 1. Both are terms x proxy scores.

    The prior says that effects fall as a power of the term's place. Its size and power are those that make the
    measurements likeliest, so where there is only noise, the draw is next to nothing.
    """
    if not len(evidence):
        return evidence
    places = torch.arange(1, len(evidence) + 1).to(evidence)
    sizes = torch.logspace(-2, 6, 49).to(evidence)
    powers = torch.linspace(0, 3, 13).to(evidence)
    priors = (sizes[:, None, None] * places ** -powers[:, None]).flatten(0, 1)
    misfits = (1 + priors).log().sum(dim=1, keepdim=True) + (1 / (1 + priors)) @ evidence.square()
    prior = priors[misfits.argmin(dim=0)].T
    trust = prior / (1 + prior)
    return trust * evidence + spread * trust.sqrt() * torch.randn(evidence.shape).to(evidence)
