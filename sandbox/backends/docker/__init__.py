"""The Docker backend. It needs only the Docker API: no host root, and no shared file system."""
