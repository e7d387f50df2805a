"""Loads and runs compiled models. Nothing here imports the compiler, so `load` maps no LLVM."""
