"""Plain types that every layer shares. Import the public ones from `earnest`."""
