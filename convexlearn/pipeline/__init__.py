"""From a canonicalized problem to a certified result: the solver registry, the driver and the polish."""
