"""The graph runner: it records layers on a tape, truncates it, and places it in one arena."""
