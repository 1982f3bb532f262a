"""The public functions, one per module. Each validates its arguments before it imports torch."""
