"""Mean shift in position and colour."""
