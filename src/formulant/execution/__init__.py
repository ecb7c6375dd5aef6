"""Where tasks run: on threads, any executor or a Dask cluster."""
