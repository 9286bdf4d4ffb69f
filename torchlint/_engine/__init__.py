"""The abstract interpreter. It knows Python, and nothing of torch."""
