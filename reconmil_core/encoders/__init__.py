"""Patches to features."""
