"""What is known of how this process began. It imports nothing, so that start-up can set it."""

is_untouched = False
"""True if the process is our own command's, and has run no code of a user's."""
