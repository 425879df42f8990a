"""Convert trained networks to spiking networks, and deploy them."""
