"""Stages that caption, and the files that they write."""
