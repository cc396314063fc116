"""The shape of a rule file, the violation classes, globs, and the reading of TOML and YAML."""
