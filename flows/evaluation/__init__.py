"""The stages of evaluating classifiers."""
