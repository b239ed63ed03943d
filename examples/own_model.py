"""Give your own RecBole model every debiaser, and the command line: python own_model.py --model=UnitBPR ..."""

import sys
from typing import Any

from torch import Tensor
from torch.nn.functional import normalize

from recbole_fairness import register_backbone
from recbole_fairness.cli import main

# isort: split
from recbole.model.general_recommender import BPR  # after recbole_fairness, which repairs RecBole


class UnitBPR(BPR):
    """BPR whose user vectors have length 1."""

    def get_user_embedding(self, user: Any) -> Tensor:
        return normalize(self.user_embedding(user))


register_backbone(
    UnitBPR,
    user_vectors=lambda model: normalize(model.user_embedding.weight),
    item_vectors=lambda model: model.item_embedding.weight,
)

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or ["--model=UnitBPR", "--epochs=10", "--debias=leace"]))
