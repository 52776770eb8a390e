"""Caption metrics, on the official scorer's scale."""
