"""The runtimes that execute a network, each behind the `InferenceEngine` interface."""
