"""The scikit-learn shell: validate, formulate, solve, extract and predict."""
