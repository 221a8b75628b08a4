"""Evaluates classifiers, and the fuser that comes of it."""
