"""The `Backbone` interface and its implementations."""
