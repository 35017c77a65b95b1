"""Keys and tables of counts. Reading and merging them needs NumPy alone."""
