"""Judges and crowds: fusion that learns from samples without a true label."""
