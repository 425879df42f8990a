"""Where a network runs: back ends, export targets and clusters."""
