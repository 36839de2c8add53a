"""Thin adapters to other trainers. Each needs its own extra."""
