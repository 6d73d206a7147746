"""Plans the arena of firmware, where layers run depth first as loops over rows."""
