"""The search for one formula structure for all groups, and for the constants that vary."""
