"""Renders result objects as text, HTML and PNG. It never runs a model itself."""
