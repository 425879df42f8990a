"""A spiking network in snnTorch. Every export holds the same program; the network is data."""
