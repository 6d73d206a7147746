"""Fuzzing. The tests run a short, seeded round of each target; docs/limits.md tells how to search for longer."""
