"""What torch and its frameworks do, told to the interpreter as events."""
