"""A compiler for a described accelerator, and a simulator of what it encodes. docs/npu.md is the manual."""
