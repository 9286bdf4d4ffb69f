"""Values that share storage with weights."""
