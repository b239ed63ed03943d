# Defaults of every run, on top of RecBole's. docs/settings.md explains each setting.
model: ProtoMF
dataset: ml-100k
debias: none
as_published: false
debias_strength: 1.0
label_share: 1.0
base: ~
model_seed: ~
threads: ~

attribute: gender
audit_attribute: ~
attributes: {}
min_group_size: 10
title_column: ~
item_attribute: ~
item_target: ~

# The protocol of Melchiorre et al.
load_col:
  inter: [user_id, item_id, rating, timestamp]
rm_dup_inter: first
shuffle_ties: true
filter_inter_by_user_or_item: false
user_inter_num_interval: "[5,inf)"
item_inter_num_interval: "[5,inf)"
eval_args:
  split: {CS: [0.8, 0.1, 0.1]}
  order: TO
  group_by: user
  mode: full
metrics: [NDCG, Recall]
topk: [10]
valid_metric: NDCG@10

list_length: 10
chunk_cells: 4000000
attackers: [linear, lda, qda, mlp, whitened_mlp, trees, kernel]
attack_folds: 5
few_labels: false
floor_refits: 0
in_use: true
in_use_attackers: ~
measures: []

# The published probe.
probe_epochs: 25
probe_floor: false
probe_batch_size: 128
probe_hidden_size: 128
probe_learning_rate: 1.0e-3
probe_weight_decay: 1.0e-4
