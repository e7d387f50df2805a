"""The search for kernels' parameters, and the log that keeps what it finds."""
