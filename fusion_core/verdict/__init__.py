"""From held-out decisions to a verdict that holds."""
