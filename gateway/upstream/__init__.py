"""Calls to upstreams: the attempt loop, hedging, cost accounting and the HTTP transport."""
