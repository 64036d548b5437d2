"""The feature store: HDF5 shards, their manifest and the index of live rows."""
