"""The source model as one graph: readers, passes and evaluation."""
