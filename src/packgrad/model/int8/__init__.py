"""From a float model to one that computes in int8."""
