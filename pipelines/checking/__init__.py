"""Comparing pipelines with their references."""
