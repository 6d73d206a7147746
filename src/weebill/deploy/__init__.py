"""Builds the runtime and firmware for other machines."""
