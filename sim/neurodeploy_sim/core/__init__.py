"""The network and its rules. Exports carry this package, so it needs only NumPy and Python 3.10."""
