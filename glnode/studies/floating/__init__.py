"""Floating Gossip (Rizzo, Perez Palma, Ajmone Marsan and Mancuso): models kept alive in a place."""
