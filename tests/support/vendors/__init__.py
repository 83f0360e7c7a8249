"""Stand-ins for model providers, which judge each request as the real ones are known to."""
