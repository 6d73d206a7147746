"""Measurements and reports of a model, as plain objects. The commands print them."""
