"""What a network and its ANN do for a sample, and what that costs."""
