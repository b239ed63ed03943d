"""Fitting, applying, checking, carrying, storing and exporting a protection."""
