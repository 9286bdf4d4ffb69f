"""Losses that are given something else than they take."""
