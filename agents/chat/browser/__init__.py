"""The chat protocol that Cloudflare's browser clients speak."""
