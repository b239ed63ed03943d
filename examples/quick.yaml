# A first grid, on the built-in ML-100K: two models, two debiasers and three seeds.
settings:
  dataset: ml-100k
  audit_attribute: []
  probe_epochs: 0
  learning_rate: 0.01
  train_batch_size: 8192
  eval_step: 3
  stopping_step: 2
grid:
  model: [BPR, LightGCN]
  debias: [leace, noise]
  seed: [1, 2, 3]
