"""From the source model's graph to populations of neurons, still in floating point."""
