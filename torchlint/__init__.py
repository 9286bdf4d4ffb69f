"""A linter for the PyTorch bugs that waste a training run. Rules are written against `torchlint.api`."""

__version__ = "0.1.0"
