"""Users' own models: the factory behind `learning.model`, torch adapters, and data partitions."""
