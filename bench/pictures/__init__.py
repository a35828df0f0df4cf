"""The `explain` command draws one state with its counterfactuals, or an episode as a video."""
