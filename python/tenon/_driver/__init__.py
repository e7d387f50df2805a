"""Reads a model, and drives the C++ compiler."""
