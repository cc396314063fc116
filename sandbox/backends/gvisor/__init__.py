"""The gVisor backend: the embedded backend, with gVisor's kernel between the trial and the host."""
