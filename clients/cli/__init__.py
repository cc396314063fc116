"""The command line. Its commands, options, output and exit codes are public, but these modules are internal."""
