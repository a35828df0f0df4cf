"""The two tests of truth: causes planted in twins of an agent, and real ones. See docs/truth.md."""
