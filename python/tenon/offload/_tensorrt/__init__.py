"""TensorRT as a back end. Each region becomes an engine, which `shim.h` runs."""
