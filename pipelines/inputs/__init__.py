"""The step that reads, decodes and caches samples, and recovers from bad ones."""
