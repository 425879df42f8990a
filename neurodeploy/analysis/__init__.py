"""What a spiking network is worth: parity with its source model, energy and latency."""
