"""The types that every layer shares: the Decide interface, the caller and admission control."""
