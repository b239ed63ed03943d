# Only adv and mmd as published read these. ../paper/scaling.yaml has the paper's slower schedule.
scaling_scope: paper
scaling_negatives: 10
scaling_weight_decay: 1.0e-5

adv_epochs: 26
adv_batch_size: 1024
adv_learning_rate: 5.0e-4
adv_heads: 10
adv_hidden_size: 64
adv_head_learning_rate: 1.0e-2

mmd_epochs: 12
mmd_batch_size: 512
mmd_learning_rate: 1.0e-3
mmd_bandwidths: [0.0625, 0.25, 1, 4]
