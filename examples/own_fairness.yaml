# Protection in training beside protection afterwards: recbole-fair compare examples/own_fairness.yaml
modules: [own_fairness.py]
settings:
  dataset: ml-100k
  epochs: 30
  audit_attribute: []
  probe_epochs: 0
grid:
  model: [BPR]
  debias: [blind]
  critic: [adversary, moments]
also:
  - {model: [CloseMeans], debias: [none], critic: [~]}
cases:
  - match: {model: CloseMeans}
    settings: {load_col: {user: [user_id, gender]}}
base: {model: BPR}
table:
  columns: [NDCG@10, change, vectors, "vectors, new users", AUC]
figure: [vectors]
