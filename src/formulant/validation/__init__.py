"""Cross-validation and independent trials, shared by all learners."""
