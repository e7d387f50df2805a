"""Checks, times and profiles compiled models, for the command line and the benchmarks."""
