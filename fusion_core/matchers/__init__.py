"""Fusing and measuring matcher scores."""
