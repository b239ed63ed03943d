"""Debiasers of user vectors, on plain tensors."""
