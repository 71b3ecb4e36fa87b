"""The experiments on teleportation links (Wang et al.): MNIST, and spread in a forecasting fleet."""
