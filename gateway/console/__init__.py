"""The web console: its queries, routes and static files."""
