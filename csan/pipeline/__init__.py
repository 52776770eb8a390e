"""The stages, their settings and their cache."""
