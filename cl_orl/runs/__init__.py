"""One run: its folder, identity and result, and opening it again when it has finished."""
