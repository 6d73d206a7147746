"""From a graph, through tiled layers and scheduled instructions, to a stream."""
