"""The core's runner on Dask: starting or joining a cluster, submitting to it, and its failures."""
