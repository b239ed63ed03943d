"""The debiasers, one a module. Tensors go in, and tensors come out."""
