"""A spiking network to other tools, one target a module."""
