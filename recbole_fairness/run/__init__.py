"""A run's settings, data and folder."""
