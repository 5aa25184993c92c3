"""What the commands do, as one call each."""
