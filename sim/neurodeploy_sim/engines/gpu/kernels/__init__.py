"""The Triton kernels. Shapes are run-time values, so a few compilations serve every network."""
