"""Losses, and the state that only training needs."""
