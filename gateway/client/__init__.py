"""The Python clients, which run a gateway inside the calling process."""
