"""Serialization of fitted models as NumPy arrays and JSON."""
