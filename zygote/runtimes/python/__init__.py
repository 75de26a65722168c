"""sandpool's Python runtime. In a sandbox this package is `_sandpool`."""
