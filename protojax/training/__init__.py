"""The loop, seeds over devices, and evaluation."""
