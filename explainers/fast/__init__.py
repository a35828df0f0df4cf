"""These are the fast paths behind `Overlays`, which compute only what a mask changes."""
