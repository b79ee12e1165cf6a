"""The file format and the atomic write."""
