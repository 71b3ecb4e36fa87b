"""A Flower server or client that trains the paper's model in plain torch, as Flower's tutorials do.

Usage: python -m benchmarks.peer_flower server|client PORT. A client prints its CPU milliseconds a round.
"""

import sys
import time

import flwr
import torch

from benchmarks.bench_learning import PlainLstm, run_reference_update

ROUNDS, WARM_UP = 23, 3


class Client(flwr.client.NumPyClient):
    def __init__(self) -> None:
        self.model = PlainLstm()
        self.update = run_reference_update(4096, self.model)
        self.round_starts_s: list[float] = []

    def get_parameters(self, config: dict) -> list:
        return [tensor.numpy() for tensor in self.model.state_dict().values()]

    def fit(self, parameters: list, config: dict) -> tuple[list, int, dict]:
        self.round_starts_s.append(time.process_time())
        self.model.load_state_dict(
            dict(zip(self.model.state_dict(), map(torch.tensor, parameters), strict=True))
        )
        self.update()
        return self.get_parameters({}), 4096, {}


if __name__ == "__main__":
    role, address = sys.argv[1], f"127.0.0.1:{sys.argv[2]}"
    if role == "server":
        strategy = flwr.server.strategy.FedAvg(fraction_evaluate=0)
        flwr.server.start_server(
            server_address=address, config=flwr.server.ServerConfig(ROUNDS), strategy=strategy
        )
    else:
        client = Client()
        flwr.client.start_client(server_address=address, client=client.to_client(), insecure=True)
        starts_s = client.round_starts_s[WARM_UP:]
        print(1000 * (starts_s[-1] - starts_s[0]) / (len(starts_s) - 1))
