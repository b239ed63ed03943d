# Two sequential models, kept small enough for two cores: they read each user's last ten items.
settings:
  dataset: ml-1m
  audit_attribute: []
  probe_epochs: 0
  MAX_ITEM_LIST_LENGTH: 10
  hidden_size: 64
  train_batch_size: 1024
  learning_rate: 0.004
  epochs: 3
  n_layers: 1
  inner_size: 128
  hidden_dropout_prob: 0.0
  attn_dropout_prob: 0.0
  dropout_prob: 0.0
grid:
  model: [SASRec, GRU4Rec]
  debias: ["blind,blind_lists"]
  seed: [1]
also:
  - {model: [SASRec], debias: ["blind,blind_lists"], seed: [1, 2, 3]}
