"""Programs for the C runtime: packed weights, generated kernels and the .wb file."""
