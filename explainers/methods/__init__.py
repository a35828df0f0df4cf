"""The built-in explainers. Each is reached through the registry."""
