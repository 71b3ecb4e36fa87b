"""The default forecaster: a pretrained backbone, a gossiped adapter and a gossiped fleet prior."""
