"""The statistics of a data set."""
