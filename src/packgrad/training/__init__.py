"""Models, trainers and what they are made of."""
