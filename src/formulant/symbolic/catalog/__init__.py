"""Standard curves of one input, which compete with the formulas that a search finds."""
