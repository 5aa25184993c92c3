"""An example plugin. It imports nothing here, so that each layer loads on its own."""
