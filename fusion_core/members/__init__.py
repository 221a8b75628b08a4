"""Members that are built from features."""
