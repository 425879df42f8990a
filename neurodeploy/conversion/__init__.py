"""From a source model and a few samples to a spiking network."""
