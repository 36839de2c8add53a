"""Language models as agents and users, and their training."""
