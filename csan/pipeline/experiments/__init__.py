"""Several stages at once."""
