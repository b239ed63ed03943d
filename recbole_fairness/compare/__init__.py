"""Grids of runs, and tuning."""
