"""Mean shift on point sets."""
