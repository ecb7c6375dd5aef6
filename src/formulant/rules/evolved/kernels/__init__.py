"""Evolution of rule sets on bitsets."""
