# What differs from scaling.yaml for age.
as_published: true
attribute: age
adv_lambda: 10
mmd_learning_rate: 5.0e-4
