"""The pandas interface: `glnode.forecast` and `glnode.Client`."""
