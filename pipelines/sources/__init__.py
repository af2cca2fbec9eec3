"""Where samples come from: lists of files, their formats, and the scan."""
