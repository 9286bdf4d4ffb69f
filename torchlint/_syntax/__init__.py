"""From bytes to the IR, and from the IR back to rows and columns."""
