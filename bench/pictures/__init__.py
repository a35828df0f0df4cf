"""`explain`: one state with its counterfactuals, or one episode as a video."""
