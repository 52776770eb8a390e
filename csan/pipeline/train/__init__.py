"""Training a run, and exporting its model."""
