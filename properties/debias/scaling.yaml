# Only adv and mmd as published read these. Chosen on the validation items of ML-1M; ../paper has the paper's values.
scaling_scope: paper
scaling_schedule: users
scaling_target: model
scaling_negatives: 10
scaling_optimizer: tuned
scaling_weight_decay: 1.0e-5
scaling_standardise: true

# The two learning rates are the winners of the search in examples/field.yaml.
adv_epochs: 450
adv_batch_size: 512
adv_learning_rate: 0.231
adv_heads: 10
adv_hidden_size: 64
adv_head_learning_rate: 0.00731

mmd_epochs: 80
mmd_batch_size: 2048
mmd_learning_rate: 0.01
mmd_bandwidths: [0.25, 1, 4]
mmd_groups: each
