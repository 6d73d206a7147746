"""Generates the assembly micro-kernels of a Cortex-M."""
