# What differs from ProtoMF.yaml and scaling.yaml on LFM2B-DemoBias.
as_published: true
n_user_prototypes: 64
epochs: 100
adv_lambda: 1
adv_batch_size: 1024
