"""Says which parts of a candidate's change its trials exercised."""
