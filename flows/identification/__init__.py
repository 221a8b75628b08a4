"""The stages of `identify`, and the search of a saved gallery."""
