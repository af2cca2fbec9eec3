"""Outputs to look at: arrays on disk, contact sheets and the picture of a check."""
