"""The interfaces and value types that all other packages share. Nothing here imports torch."""
