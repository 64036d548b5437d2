"""Where tasks run: on this machine, on an existing dask cluster, or on SLURM."""
