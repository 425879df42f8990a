"""Models that keep a state: from what a reader gives to the graph of one frame."""
