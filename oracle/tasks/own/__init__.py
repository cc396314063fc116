"""The suites `own` and `pressure`, which are made from a skill's own evals."""
