"""Back ends that other frameworks call."""
