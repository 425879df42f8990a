"""Changes the parameters until the real spikes do what the source model does."""
