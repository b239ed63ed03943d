"""The split of Melchiorre et al.: each user's last interactions, with the shares rounded up."""

from fractions import Fraction

import numpy as np

CEILING_SPLIT = "CS"


def ceiling_split(users: np.ndarray, ratios: list[float]) -> np.ndarray:
    """0, 1 or 2 (train, valid, test) for each row of sorted `users`. Every user keeps a training row."""
    # Exact fractions, since 30 * 0.1 is above 3 in floating point.
    _, valid_share, test_share = shares = [Fraction(ratio).limit_denominator(10**6) for ratio in ratios]
    counts = np.bincount(users)

    def rounded_up(share: Fraction) -> np.ndarray:
        share /= sum(shares)
        return -(-counts * share.numerator // share.denominator)

    test = np.minimum(rounded_up(test_share), counts - 1)
    valid = np.minimum(rounded_up(valid_share), counts - 1 - test)
    from_end = counts.cumsum()[users] - np.arange(len(users))
    return (from_end <= (test + valid)[users]).astype(int) + (from_end <= test[users])
