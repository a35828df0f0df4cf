"""These are the two fast paths behind `Overlays`, which compute only what a mask changes."""
