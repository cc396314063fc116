"""The command line. Internal: only its commands, options, output and exit codes are an interface."""
