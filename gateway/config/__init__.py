"""The config file: its schema, its loader, and the validation that spans its sections."""
