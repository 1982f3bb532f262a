"""The `DatasetReader` implementations that `config.registry.READERS` lists, and their helpers."""
