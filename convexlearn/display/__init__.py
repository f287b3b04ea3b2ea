"""A problem as text and as mathematics."""
