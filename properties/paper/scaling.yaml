# The published schedule of the scaling weights, with the values for gender on ML-1M. It takes far longer than ours.
# For age, add scaling-age.yaml after this file; for LFM2B-DemoBias, lfm2b-db.yaml last.
as_published: true

adv_lambda: 5
adv_epochs: 25
adv_batch_size: 512
adv_learning_rate: 5.0e-5
adv_hidden_size: 512

mmd_lambda: 20
mmd_epochs: 25
mmd_batch_size: 128
mmd_learning_rate: 2.5e-4  # published: 5.0e-5, with which our model's weights move too little
