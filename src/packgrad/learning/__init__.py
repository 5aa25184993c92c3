"""The ways of learning, one owner each, and what they have in common."""
