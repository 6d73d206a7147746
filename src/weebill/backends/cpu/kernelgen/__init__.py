"""Writes the runtime's generated C at build time. It needs only the standard library."""
