"""Reads Keras files. They need the extra `keras`."""
