"""Small tools that every layer uses: dtypes, messages, units and JSON."""
