"""Fusion of biometric matchers' scores, and the metrics of verification and identification."""
