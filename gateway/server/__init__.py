"""The server process: sockets, workers, config reloads and the ASGI application."""
