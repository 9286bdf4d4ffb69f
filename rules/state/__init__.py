"""The state of modules and of loops."""
