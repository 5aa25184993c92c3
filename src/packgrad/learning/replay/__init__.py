"""A store of examples, and training from it."""
