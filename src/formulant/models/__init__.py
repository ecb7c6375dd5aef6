"""What learners return: frozen models that predict with NumPy alone."""
