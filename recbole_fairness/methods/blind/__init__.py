"""The blind methods: they learn from labels once, and then serve without any. docs/blind.md explains them."""
