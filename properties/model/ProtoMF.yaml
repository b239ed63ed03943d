# Chosen on the validation items of ML-1M.
protomf_variant: UI
embedding_size: 64
n_user_prototypes: 42
n_item_prototypes: 64
user_prototype_reg: 0.01
user_batch_reg: 0.01
item_prototype_reg: 0.01
item_batch_reg: 0.01
dropout_prob: 0.7

train_schedule: users
train_negatives: 10
full_softmax_max_items: 20000
train_neg_sample_args: ~
train_batch_size: 512
learner: adam
learning_rate: 0.01
epochs: 150
eval_step: 3
stopping_step: 5
