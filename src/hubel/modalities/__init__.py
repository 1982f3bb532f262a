"""The kinds of input. Other packages reach them through `config.registry.MODALITIES`."""
