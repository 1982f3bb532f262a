"""Gradient descent: `Trainer`, and the objectives, loaders and callbacks that it takes."""
