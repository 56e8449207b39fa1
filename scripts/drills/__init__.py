"""Drills for the recipes in cluster/."""
