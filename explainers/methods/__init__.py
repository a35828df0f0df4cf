"""These are the built-in explainers. Each is reached through the registry."""
