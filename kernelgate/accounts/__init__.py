"""Who is calling, what their key allows, and the enforcement of it."""
