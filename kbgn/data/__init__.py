"""From a store and a dialog file to the batches that the model takes."""
