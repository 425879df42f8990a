"""Boxes from a detector's outputs, annotations, and mAP."""
