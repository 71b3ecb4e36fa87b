"""A task with a known optimum, and the smallest possible driver, for tests of the core."""

import numpy as np

from glnode.protocol.compression import compress_weights
from glnode.protocol.learner import Model
from glnode.protocol.messages import ModelMessage, Send
from glnode.protocol.node import GossipNode
from glnode.protocol.settings import PAPER, ProtocolSettings

SIZE = 200
EXAMPLES = 100


class QuadraticLearner:
    """The loss is 0.01 plus the mean squared distance to `target`, and an update goes `rate` of the way."""

    def __init__(self, target=1.0, rate=0.2):
        self.target, self.rate = target, rate

    def initial_weights(self):
        return make_weights(0)

    def score(self, weights):
        return np.nan if self.target is None else 0.01 + float(np.mean((weights - self.target) ** 2))

    def train(self, model):
        if self.target is None:
            return model
        weights = model.weights + np.float32(self.rate) * (np.float32(self.target) - model.weights)
        return Model(weights, model.age + EXAMPLES)


def make_weights(value):
    return np.full(SIZE, value, np.float32)


def make_message(value, age=EXAMPLES, share=1.0, final=False):
    return ModelMessage(compress_weights(make_weights(value), share, quantise=False, seed=7), age, final)


def make_paper_settings(**changes):
    """Return the paper profile. By default, rounds do not wait for the driver's `finish_transfer`."""
    return ProtocolSettings(**{**PAPER, "wait_for_transfers": False, **changes})


def make_node(settings, neighbours="", value=0.0, age=0, seed=0):
    node = GossipNode(settings, Model(make_weights(value), age), np.random.default_rng(seed))
    node.set_neighbours(neighbours, 0)
    return node


def run_pending_jobs(node, learner, actions, now=0.0):
    """Run every job at once, and return the messages that the node sends."""
    sends, pending = [], list(actions)
    while pending:
        action = pending.pop(0)
        if isinstance(action, Send):
            sends.append(action)
        else:
            pending += node.finish_job(action.run(learner), now)
    return sends


class InstantFleet:
    """Nodes with instant links and instant training."""

    def __init__(self, settings):
        self.settings, self.now = settings, 0.0
        self.nodes, self.learners, self.sent = {}, {}, []
        self.tamper = lambda sender, message: message

    def add_node(self, name, learner):
        self.nodes[name] = make_node(self.settings, seed=len(self.nodes))
        self.learners[name] = learner
        self.execute_actions(name, self.nodes[name].start(self.now))
        return self.nodes[name]

    def set_links(self, *pairs):
        for name, node in self.nodes.items():
            peers = {other for pair in pairs if name in pair for other in pair} - {name}
            self.execute_actions(name, node.set_neighbours(peers, self.now))

    def execute_actions(self, name, actions):
        for send in run_pending_jobs(self.nodes[name], self.learners[name], actions, self.now):
            self.sent.append((name, send))
            arrived = self.tamper(name, send.message)
            self.execute_actions(send.peer, self.nodes[send.peer].receive_message(name, arrived, self.now))

    def run(self, rounds):
        end = self.now + rounds
        while True:
            deadlines = [
                (node.timer_deadline, name)
                for name, node in self.nodes.items()
                if node.timer_deadline is not None
            ]
            if not deadlines or min(deadlines)[0] > end:
                break
            due, name = min(deadlines)
            self.now = max(self.now, due)
            self.execute_actions(name, self.nodes[name].handle_timer(self.now))
        self.now = end
