"""Spend, budgets, rate limits and caches. Each falls back to process memory while its database is unavailable."""
