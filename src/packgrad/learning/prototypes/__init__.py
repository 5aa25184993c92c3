"""Learning without gradients: class means, a shared covariance, and a threshold."""
