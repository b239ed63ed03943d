"""Measures of vectors, lists and labels. Nothing here knows which debiaser made them."""
