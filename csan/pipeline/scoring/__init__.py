"""Stages that score captions."""
