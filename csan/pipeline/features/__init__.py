"""Stages that write a feature file."""
