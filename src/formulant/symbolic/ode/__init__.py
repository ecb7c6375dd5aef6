"""Systems of ordinary differential equations, estimated from their integrated trajectories."""
