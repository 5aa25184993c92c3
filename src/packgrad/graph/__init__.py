"""The graph runner: it records layers on a tape, truncates it, and rewrites it."""
