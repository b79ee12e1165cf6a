"""Compiler options, small linear algebra and random variates."""
