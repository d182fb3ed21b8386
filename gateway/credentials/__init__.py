"""Provider keys: key pools, and tokens that are refreshed from a file or a command."""
