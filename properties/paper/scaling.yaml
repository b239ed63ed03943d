# The published schedule of the scaling weights, with the values for gender on ML-1M.
# For age, add scaling-age.yaml after this file; for LFM2B-DemoBias, lfm2b-db.yaml last.
as_published: true
scaling_scope: paper
scaling_schedule: interactions
scaling_target: interactions
scaling_negatives: 10
scaling_optimizer: adamw
scaling_weight_decay: 1.0e-5
scaling_standardise: false

adv_lambda: 5
adv_epochs: 25
adv_batch_size: 512
adv_learning_rate: 5.0e-5
adv_heads: 10
adv_hidden_size: 512
adv_head_learning_rate: 1.0e-3

mmd_lambda: 20
mmd_epochs: 25
mmd_batch_size: 128
# Published: 5.0e-5, and [0.0625, 0.25, 1, 4]. Both are absolute, and our users lie further apart (a mean squared
# distance of 5.4), so with those the weights move too little. These two were chosen on the probe and validation NDCG.
mmd_learning_rate: 2.5e-4
mmd_bandwidths: [0.25, 1, 4, 16]
mmd_groups: majority
