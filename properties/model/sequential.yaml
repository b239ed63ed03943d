# For every sequential model, RecBole's own protocol: leave one out, and rank all items, the seen ones too.
eval_args: {split: {LS: valid_and_test}, order: TO, group_by: user, mode: full}
repeatable: true
