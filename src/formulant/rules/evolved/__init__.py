"""Rule sets with exceptions, evolved on bitsets."""
