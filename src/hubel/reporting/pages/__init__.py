"""One module per output document."""
