"""The file format, its schema and migrations, and the atomic write."""
