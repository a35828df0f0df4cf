"""Looking at one agent: pictures and films of its maps, and what it relies on."""
