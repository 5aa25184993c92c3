"""The reader of Keras files."""
