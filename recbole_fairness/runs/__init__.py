"""Runs: the pipeline, the run folder, serving from it, and grids."""
