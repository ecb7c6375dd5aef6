"""The compiled integrator and its least-squares fit. They interpret any system."""
