"""RecBole's sampler of negative items, without its Python loop over every draw."""

from typing import Any

import numpy as np
import torch
from recbole.sampler import Sampler
from torch import Tensor

from recbole_fairness.errors import UserError


class QuickSampler(Sampler):
    """It takes the same random numbers as the stock class, and so draws the same items."""

    def get_used_ids(self) -> dict[str, np.ndarray]:
        """The training pairs, each as one number, in rising order. A last number stands above them all."""
        rows = self.datasets[0].inter_feat
        pairs = np.unique(rows[self.uid_field].numpy() * self.item_num + rows[self.iid_field].numpy())
        if np.bincount(pairs // self.item_num).max() == self.item_num - 1:
            raise UserError(
                "Some users have interacted with all items, so there is no negative item to draw for them. "
                "Leave them out with --user_inter_num_interval."
            )
        return {"train": np.append(pairs, self.user_num * self.item_num)}

    def sample_by_key_ids(self, key_ids: Any, num: int) -> Tensor:
        users = np.tile(key_ids, num)
        items = np.zeros(len(users), dtype=np.int64)
        to_draw = np.arange(len(users))
        while len(to_draw):
            items[to_draw] = self.sampling(len(to_draw))
            pairs = users[to_draw] * self.item_num + items[to_draw]
            is_used = self.used_ids[self.used_ids.searchsorted(pairs)] == pairs
            to_draw = to_draw[is_used]
        return torch.from_numpy(items)
