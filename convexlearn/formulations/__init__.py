"""The mathematics of each learner: a file with its primal and its dual."""
