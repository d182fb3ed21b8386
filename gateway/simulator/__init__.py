"""A local mock of the four providers' APIs. It runs no model: all answers are simulated."""
