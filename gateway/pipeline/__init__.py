"""Turns a request into a decision: the policies, each a wrapper of `Decide` or `Send`, and their composition."""
