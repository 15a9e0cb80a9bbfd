"""From a user's options to a finished run in its folder."""
