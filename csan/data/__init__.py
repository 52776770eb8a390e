"""Captions, splits, words and the feature file."""
