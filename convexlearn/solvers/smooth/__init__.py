"""Methods for a `SmoothProblem`: a squared, logistic or softmax loss of an affine map."""
