"""The prediction tasks. Each is registered in `config.registry.TASKS`."""
