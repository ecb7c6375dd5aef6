"""A Dask cluster as an executor. Dask is imported only when one is opened."""

from formulant.execution.cluster.connection import Cluster

__all__ = ["Cluster"]
