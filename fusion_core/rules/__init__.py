"""Fusion rules."""
