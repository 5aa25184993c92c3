"""Running a model on rows that keep coming."""
