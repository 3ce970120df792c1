"""The browser editor for scenes."""
