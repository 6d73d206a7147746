"""Depth-first execution for the runtime: a rewrite of the graph, with a node for each strip of rows."""
