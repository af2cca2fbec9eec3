"""One module for each operator: its signature, its checks and its outputs.

Each takes `backend` ("plugin", "numba", "python" or a `NumbaBackend`) and DALI's common keywords:
`name`, `device`, `preserve` and `bytes_per_sample_hint`.
"""
