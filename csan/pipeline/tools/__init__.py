"""Looking after a project and a machine."""
