"""Cross-validated search along paths of C."""
