"""Sites, and the distances between them."""
