"""Carries HTTP requests and WebSockets between the network and a `RequestHandler`."""
