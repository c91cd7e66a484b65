"""Learning call by call, for the estimator and the `learn` and `predict` commands."""
