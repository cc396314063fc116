"""The gRPC server: its services, authentication and start-up."""
