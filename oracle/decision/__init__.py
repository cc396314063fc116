"""The decision rule. Pure: evidence in, a ruling or the trials still needed out."""
