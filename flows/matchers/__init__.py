"""Evaluating and applying the fusion of biometric matchers."""
