"""The runtime's operations, and the way from a Graph to a .wb file."""
