"""All that imports RecBole. Importing this repairs RecBole and registers the plugin's classes with it."""

from recbole_fairness.plugin import compat

compat.repair_recbole()

from recbole_fairness.plugin import registration  # noqa: E402 (RecBole's models import only once repaired)

registration.register_plugin()
