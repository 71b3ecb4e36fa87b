"""The peer side of a node: discovery, liveness, and encrypted messages over HTTP."""
