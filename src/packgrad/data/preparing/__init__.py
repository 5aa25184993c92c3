"""From files to a model and samples that are ready to train."""
