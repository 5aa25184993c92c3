"""The checkpoint format: models and trainers in safetensors files."""
