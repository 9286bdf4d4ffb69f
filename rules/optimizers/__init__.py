"""Optimizers and the gradients that they apply."""
