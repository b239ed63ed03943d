"""All that imports RecBole. Importing this repairs RecBole and registers the plugin's classes with it."""

from recbole_fairness.plugin import compat
from recbole_fairness.process import undisturbed

with undisturbed():  # RecBole's imports draw random numbers and add warning filters
    compat.repair_recbole()

    from recbole_fairness.plugin import registration  # RecBole's models import only once repaired

    registration.register_plugin()
