"""Linux's confinement facilities, through ctypes."""
