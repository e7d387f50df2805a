"""A differential fuzzer for the language. See docs/fuzzing.md."""
