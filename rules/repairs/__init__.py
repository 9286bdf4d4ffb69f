"""The fixes of the built-in rules. Each returns None where an edit could harm."""
