"""Providers, one file each, and what it takes to configure and price them."""
