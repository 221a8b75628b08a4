"""The Zarr stores, and one reader per file format."""
