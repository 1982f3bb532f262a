"""Non-neural methods: image filters, and classifiers on hand-crafted features."""
