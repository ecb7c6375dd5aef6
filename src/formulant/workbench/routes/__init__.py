"""The request handlers, by job. Each takes the submitted form and the names in its path."""
