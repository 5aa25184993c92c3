"""Learning by gradients: the trainer, optimizers, `fit` and metrics."""
