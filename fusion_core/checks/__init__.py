"""Checks that data is what an evaluation takes it for: a random sample, and later more of the same."""
