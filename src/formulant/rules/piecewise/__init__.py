"""Rules with a formula in each leaf."""
