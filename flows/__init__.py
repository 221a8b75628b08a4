"""Prefect flows, the Dask executor, the report and the command line."""
