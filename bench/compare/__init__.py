"""The regression check between two folders of results."""
