"""Questions about a finished trace that more than one rule asks."""
