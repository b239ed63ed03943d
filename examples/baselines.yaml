# RecBole's baselines beside ProtoMF on the same split, each with the blind stages that apply to it.
settings:
  dataset: ml-1m
  audit_attribute: []
  probe_epochs: 0
  debias: blind,blind_lists
grid:
  model: [ItemKNN, EASE, BPR, LightGCN, ProtoMF]
  seed: [1, 2, 3]
cases:  # settings from a short search on the validation items
  - match: {model: ItemKNN}
    settings: {k: 200, shrink: 10.0, debias: blind_lists}
  - match: {model: EASE}
    settings: {reg_weight: 500.0, debias: blind_lists}
  - match: {model: BPR}
    settings: {train_batch_size: 16384, learning_rate: 0.005, weight_decay: 1.0e-6, epochs: 60, eval_step: 2, stopping_step: 2}
  - match: {model: LightGCN}
    settings: {train_batch_size: 65536, learning_rate: 0.04, epochs: 36, eval_step: 4, stopping_step: 1}
