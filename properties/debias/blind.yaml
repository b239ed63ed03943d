# Chosen on validation items of ML-1M and on ALS models of Last.fm and Deezer, with seeds that are not reported.
max_above_chance: 0.035
max_loss: ~
blind_fit_users: 50000

critic: ~
blind_lambda: ~
adv_lambda: ~
mmd_lambda: ~
blind_balance: 0.0
blind_keep: 0.999
blind_steps: 250

blind_candidates: 200
blind_list_steps: 150
