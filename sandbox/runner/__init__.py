"""The processes that run trials: their fork server, pool and messages, and the finishing of a trace."""
