train_neg_sample_args: ~
