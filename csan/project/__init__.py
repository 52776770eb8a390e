"""A working folder: its settings, data, cache and runs."""
