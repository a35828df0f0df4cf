"""Loading code of any kind (explainer, metric, agent or game), and telling when it has changed."""
