"""From a user's files to samples for a model. It serves the command line and is not public."""
