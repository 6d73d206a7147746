"""The runtime's operations, and the lowering of a Graph to them."""
