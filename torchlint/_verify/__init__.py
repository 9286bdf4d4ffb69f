"""The side of `verify` that plans runs and weighs what they saw. It never imports torch or the checked code."""
