"""The model directory: the model card, the weights and the split manifest."""
