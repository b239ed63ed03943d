"""Groupwise exposure constraints (Zhang et al.), on plain tensors."""
