"""The HTTP API: routes, authentication, request bodies and response headers."""
