"""Graphs and the tensors that they save."""
