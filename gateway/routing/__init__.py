"""The routing table, the ranking of targets, and their health."""
