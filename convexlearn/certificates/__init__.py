"""Certificates: residuals and gap in float64, from the problem and the solution alone."""
