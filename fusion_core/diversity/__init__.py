"""How much members repeat each other."""
