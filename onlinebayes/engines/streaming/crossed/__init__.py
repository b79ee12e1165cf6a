"""A static count model with several large terms, fitted to all its rows by sparse algebra."""
