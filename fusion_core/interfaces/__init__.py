"""What the core is written against. Each has a form in memory here, and one on disk or on Dask outside."""
