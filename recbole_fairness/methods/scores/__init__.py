"""Debiasers of scores, one method a file."""
