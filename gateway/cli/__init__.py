"""The `probity` command. Each subcommand imports its implementation lazily, so that --help is fast."""
