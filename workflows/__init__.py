"""What is left to do, and getting it done on dask."""
