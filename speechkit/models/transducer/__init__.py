"""Prediction networks and the joint."""
