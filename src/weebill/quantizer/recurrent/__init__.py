"""Recurrent models: wholly in fixed point for a microcontroller, and elsewhere with bytes for their loops."""
