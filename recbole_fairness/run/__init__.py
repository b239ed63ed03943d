"""A run's settings, steps and folder, and serving from it."""
