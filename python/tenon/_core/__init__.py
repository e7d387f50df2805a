"""Errors, arrays and files, which every other layer uses."""
