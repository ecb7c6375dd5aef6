"""The compiled part of the search. `layout` describes the records that all kernels share."""
