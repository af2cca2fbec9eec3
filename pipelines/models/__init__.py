"""The recipes of pretrained models, from their own configuration."""
