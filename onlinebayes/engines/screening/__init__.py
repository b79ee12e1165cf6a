"""Rows that a model holds but does not believe yet: lone wild values, and lone leaps in time."""
