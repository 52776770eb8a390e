"""The networks and their decoding. Tensors only: no paths, settings files or printing."""
