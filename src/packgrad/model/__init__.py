"""A model: its layers, what it knows about its data, its losses, and running it forward."""
