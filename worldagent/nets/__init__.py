"""Networks. They hold weights and a forward pass, and know nothing of how they are trained."""
