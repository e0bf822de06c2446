"""Live populations: compiled on a grid, plain objects in any world, or a mix of both."""
