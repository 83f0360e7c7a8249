"""What lies outside the app in a simulation: mocked services, and the real network."""
