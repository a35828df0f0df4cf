"""The command line. `launch` starts it, and `commands` lists what it can do."""
