"""`hubel inspect`: the layers of a network, their activations and their gradients."""
