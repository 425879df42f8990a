"""Detectors that can be trained. They take one grey channel, from 0 to 1.

In evaluation mode they give boxes and scores. In training mode they give each candidate's raw
numbers, as `Grid` describes.
"""
