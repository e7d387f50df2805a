"""The ways to run a model that is not a native artefact: the interpreter, and C source."""
