"""The models in other frameworks' terms."""
