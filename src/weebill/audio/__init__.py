"""Samples in, answers out: a front end before a network, for whole clips and for streams."""
