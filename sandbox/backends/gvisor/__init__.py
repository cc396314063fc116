"""The gVisor backend: the embedded backend's surroundings, with a second kernel in between."""
