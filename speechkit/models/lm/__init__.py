"""Language models, from their files to scorers."""
