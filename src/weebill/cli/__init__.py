"""The `weebill` command: one module a subcommand. Each imports the compiler only when it needs it."""
