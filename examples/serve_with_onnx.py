"""Serve lists with faiss and onnxruntime, and neither torch nor this package. nightly_job.py writes its files.

python examples/serve_with_onnx.py series
"""

import csv
import json
import sys
from collections import defaultdict
from pathlib import Path

import faiss
import numpy as np
import onnxruntime

CANDIDATES = 200
UNKNOWN_ITEM = -2


def check_model(fingerprint: dict, vector_of: dict[str, np.ndarray]) -> None:
    """The vectors of a release suit the item vectors of that night alone."""
    expected = np.array(fingerprint["vectors"])
    found = np.array([vector_of[item] for item in fingerprint["item_ids"]])
    if np.linalg.norm(found - expected) > fingerprint["tolerance"] * np.linalg.norm(expected):
        sys.exit("This model is not the one that the fix was fitted on.")


class Service:
    def __init__(self, fix: str) -> None:
        self.on_vectors = onnxruntime.InferenceSession(f"{fix}.onnx")
        self.on_candidates = onnxruntime.InferenceSession(f"{fix}.candidates.onnx")
        facts = json.loads(Path(f"{fix}.candidates.onnx.json").read_text(encoding="utf-8"))
        self.number_in_fix = {item: number for number, item in enumerate(facts["item_ids"])}

        with np.load("item_vectors.npz") as items:
            self.item_ids, item_vectors = items["item_id"], items["vectors"]
        check_model(facts["fingerprint"], dict(zip(self.item_ids, item_vectors, strict=True)))
        self.index = faiss.IndexFlatIP(item_vectors.shape[1])
        self.index.add(item_vectors)

    def recommend(self, seen: list[str], k: int = 10) -> list[str]:
        (vector,) = self.on_vectors.run(None, {"seen": self._numbers(seen)})
        scores, places = self.index.search(vector, min(CANDIDATES + len(seen), self.index.ntotal))
        found = self.item_ids[places[0]].tolist()
        inputs = {"items": self._numbers(found), "scores": scores, "seen": self._numbers(seen)}
        (served,) = self.on_candidates.run(None, inputs)
        # The series leaves out the seen items that it knows. It cannot tell the others apart.
        return [found[place] for place in np.argsort(-served[0]) if found[place] not in seen][:k]

    def _numbers(self, item_ids: list[str]) -> np.ndarray:
        return np.array([[self.number_in_fix.get(item, UNKNOWN_ITEM) for item in item_ids]], dtype=np.int64)


def main(fix: str) -> None:
    service, histories = Service(fix), defaultdict[str, list[str]](list)
    with Path("seen.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            histories[row["user_id"]].append(row["item_id"])
    lists = {user: service.recommend(histories[user]) for user in list(histories)[:20]}
    Path(f"{fix}.lists.json").write_text(json.dumps(lists))
    print(f"Served {len(lists)} users. torch was {'loaded' if 'torch' in sys.modules else 'not loaded'}.")


if __name__ == "__main__":
    main(sys.argv[1])
