"""`hubel attack` and `hubel fool`: adversarial examples, corruptions and fooling images."""
