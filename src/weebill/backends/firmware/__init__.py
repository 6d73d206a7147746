"""Exports a Program as C for a microcontroller: each operation becomes a function for its own shapes and constants."""
