"""`probity demo`: runs the real gateway on loopback sockets, with the simulator as its upstream."""
