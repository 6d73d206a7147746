"""Finds attention by its meaning, and makes it one operator whose masks take memory linear in the length."""
