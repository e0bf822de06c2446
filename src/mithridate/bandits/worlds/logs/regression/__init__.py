"""A logistic regression that pools sparse evidence, chooses its terms, and has a posterior."""
