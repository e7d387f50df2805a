"""Times Tenon, ONNX Runtime and OpenVINO on whole networks. `benchmarks/run` starts it."""
