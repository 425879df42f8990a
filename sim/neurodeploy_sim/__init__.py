"""The spiking network, its neurons, NIR in and out, and the engines."""
