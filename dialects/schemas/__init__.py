"""The wire schemas. They validate requests, type the replies, and generate /openapi.json."""
