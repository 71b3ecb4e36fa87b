"""The replica policy, the reactive autoscalers that it is compared with, and their cost. No I/O, no clock.

Simulations advance in ticks, usually of one minute. Their arrays have the ticks on the first axis, and
load is in replicas: requests a second divided by `policy.capacity`.
"""
