"""The subcommands, grouped by subject. Each module has an `app` that `slugline.cli` adds."""
