"""From files to labelled samples for a model."""
