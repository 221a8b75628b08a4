"""One-to-many search of a gallery of templates."""
