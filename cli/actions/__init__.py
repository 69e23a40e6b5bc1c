"""The operations that all front ends share."""
