"""Finds where two models, or two ways of running one, come to differ."""
