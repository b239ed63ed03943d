# MovieLens (Harper and Konstan, GroupLens) under the protocol of Melchiorre et al.
# It is complete, so that stock RecBole runs can use it too.
load_col:
  inter: [user_id, item_id, rating, timestamp]
val_interval:
  rating: "(3.5,inf)"
rm_dup_inter: first
shuffle_ties: true
user_inter_num_interval: "[5,inf)"
item_inter_num_interval: "[5,inf)"
eval_args:
  split: {CS: [0.8, 0.1, 0.1]}
  order: TO
  group_by: user
  mode: full

attributes:
  gender: {}
  age:
    bins: [18, 25, 35, 45, 50, 56]
    labels: ["<18", "18-24", "25-34", "35-44", "45-49", "50-55", "56+"]
