"""Verifying anyone's model or solved problem from scratch."""
