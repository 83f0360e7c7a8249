"""pydantic-ai's models as ours, and its agents under our turn engine. It is an extra."""
