# ProtoMF's published training on ML-1M. The paper does not give the learning rate, the sizes other
# than the user prototypes, or the regularisers' weights; the rate here is RecBole's default.
n_user_prototypes: 42
dropout_prob: 0.0
train_schedule: interactions
train_negatives: 10
train_batch_size: 256
learner: adamw
learning_rate: 1.0e-3
epochs: 50
eval_step: 1
stopping_step: 4  # RecBole stops one check after this many, so the patience is 5
