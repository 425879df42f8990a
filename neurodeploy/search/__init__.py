"""Conversions that try several settings."""
