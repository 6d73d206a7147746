"""Exports firmware for Arm's Ethos-U. Vela compiles the NPU's parts, and `backends/firmware` writes all the rest."""
