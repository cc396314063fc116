"""One module or package for each thing that the oracle can be asked to do."""
