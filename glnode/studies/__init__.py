"""The Floating Gossip and teleportation experiments."""
