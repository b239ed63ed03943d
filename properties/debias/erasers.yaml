# LEACE has no settings.
noise_spread: 0.5
