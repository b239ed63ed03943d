# Chosen on the validation items of ML-1M, with a seed that is not reported.
blind_tolerance: 0.035
blind_fit_users: 50000

blind_balance: 0.5
blind_keep: 0.98
blind_steps: 300

blind_candidates: 200
blind_list_steps: 150
