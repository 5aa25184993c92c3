"""Model files: checkpoints, descriptions in TOML, and opening one of any kind."""
