"""The context of a request, the counters, and errors as gRPC statuses."""
