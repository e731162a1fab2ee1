"""A model as the user gave it: loaded, fed and recorded."""
