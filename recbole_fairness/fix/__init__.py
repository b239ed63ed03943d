"""Fitting, judging, applying, releasing, storing and exporting a protection."""
