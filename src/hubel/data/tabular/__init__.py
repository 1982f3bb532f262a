"""Cell parsing and column inference, shared by all readers whose source has rows and columns."""
