"""Simulated C-arm scans of a CT volume with implants."""
