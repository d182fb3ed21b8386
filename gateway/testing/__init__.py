"""The pytest plugin, and the gateway on simulated providers that its fixture gives to an application's tests."""
