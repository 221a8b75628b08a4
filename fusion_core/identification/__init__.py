"""Searching a gallery of enrolled templates."""
