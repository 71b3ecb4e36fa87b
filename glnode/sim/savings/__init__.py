"""`glnode savings`: replay recorded load under the replica policy and under the reactive autoscalers."""
