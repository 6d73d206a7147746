"""The simulator: what a stream costs, whether it is sound, and what it computes."""
