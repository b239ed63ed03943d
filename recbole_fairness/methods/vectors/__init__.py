"""Debiasers of user vectors, one method a file."""
