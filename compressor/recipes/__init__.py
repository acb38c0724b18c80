"""Recipes: everything that turns text into symbols, under one name or folder."""
