"""The network of Tundo et al., V-B: two LSTM layers, a dense one and one output, with its gradient.

At 64 windows of four steps, `nn.LSTM` and autograd spend most of their time on dispatch and allocation. So
both passes are written out over preallocated buffers, and a test compares them with `nn.LSTM`. torch does
the matrix products and sigmoids. Elementwise arithmetic uses NumPy views, whose calls cost half as much.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import init

from glnode.learning.flat import Layout
from glnode.protocol.learner import Weights

WINDOW, UNITS, DENSE = 4, 50, 32

# A matrix's columns are the layer's inputs, its one bias (as in Keras: 32,265 parameters), and for an LSTM
# its previous output. An LSTM's rows are the input, forget, cell and output gates.
LAYOUT = Layout(
    lstm1=(4 * UNITS, 1 + 1 + UNITS),
    lstm2=(4 * UNITS, UNITS + 1 + UNITS),
    dense=(DENSE, UNITS + 1),
    output=(1, DENSE + 1),
)

_ONE = np.ones((), np.float32)


def generate_keras_weights(seed: int) -> Tensor:
    """Return Glorot kernels, orthogonal recurrent kernels, and zero biases except for the forget gates."""
    generator = torch.Generator().manual_seed(seed)
    flat = torch.zeros(LAYOUT.size)
    for matrix, inputs in zip(LAYOUT.split_views(flat).values(), (1, UNITS, UNITS, DENSE), strict=True):
        init.xavier_uniform_(matrix[:, :inputs], generator=generator)
        if len(matrix) == 4 * UNITS:
            matrix[UNITS : 2 * UNITS, inputs] = 1
            matrix[:, -UNITS:] = init.orthogonal_(torch.empty(4 * UNITS, UNITS), generator=generator)
    return flat


class _LstmLayer:
    """One LSTM layer on a batch. Buffers are (WINDOW, features, batch), so each gate is contiguous."""

    def __init__(self, matrix: Tensor, gradient: Tensor, batch: int) -> None:
        width = matrix.shape[1] - 1 - UNITS
        stacked = torch.zeros(WINDOW + 1, matrix.shape[1], batch)  # step t's input, 1, and output t - 1
        stacked[:, width] = 1
        gates, tanh_cells = torch.empty(WINDOW, 4 * UNITS, batch), torch.empty(WINDOW, UNITS, batch)
        cells = np.zeros((WINDOW + 1, UNITS, batch), np.float32)
        self._d_gates, d_stacked = torch.empty(4 * UNITS, batch), torch.zeros_like(stacked)
        self._d_cell, self._scratch = np.empty((2, UNITS, batch), np.float32)
        self.inputs, self.outputs = stacked.numpy()[:-1, :width], stacked.numpy()[1:, -UNITS:]
        self.d_inputs = tuple(d_stacked.numpy()[:-1, :width])

        self._views, self._forward_operands, self._backward_operands = [], [], []
        for t in range(WINDOW):
            # The first step's previous output is zero, so its products skip those columns.
            n = matrix.shape[1] if t else width + 1
            self._views.append(
                (
                    *np.split(gates[t].numpy(), 4),
                    cells[t],
                    cells[t + 1],
                    tanh_cells[t].numpy(),
                    self.outputs[t],
                )
            )
            self._forward_operands.append((matrix[:, :n], stacked[t, :n], gates[t], tanh_cells[t]))
            self._backward_operands.append(
                (matrix[:, :n].T, stacked[t, :n].T, gradient[:, :n], d_stacked[t, :n])
            )
        self._d_recurrent = tuple(d_stacked.numpy()[1:, -UNITS:])
        self._d_gate_views = np.split(self._d_gates.numpy(), 4)

    def forward(self) -> None:
        add, multiply, subtract, scratch = np.add, np.multiply, np.subtract, self._scratch
        for (matrix, stacked, gates, tanh_tensor), views in zip(
            self._forward_operands, self._views, strict=True
        ):
            input_gate, forget_gate, candidate, output_gate, previous_cell, cell, tanh_cell, output = views
            torch.mm(matrix, stacked, out=gates)
            # tanh(x) = 2 sigmoid(2x) - 1, and torch's sigmoid is several times as fast as any tanh.
            add(candidate, candidate, candidate)
            gates.sigmoid_()
            subtract(add(candidate, candidate, candidate), _ONE, candidate)
            add(multiply(forget_gate, previous_cell, cell), multiply(input_gate, candidate, scratch), cell)
            add(cell, cell, tanh_cell)
            tanh_tensor.sigmoid_()
            subtract(add(tanh_cell, tanh_cell, tanh_cell), _ONE, tanh_cell)
            multiply(output_gate, tanh_cell, output)

    def backward(self, d_outputs: tuple[Weights | None, ...]) -> None:
        """Add to the gradient and fill `d_inputs`, given the loss's derivative in each step's output."""
        add, multiply, subtract, scratch = np.add, np.multiply, np.subtract, self._scratch
        d_input_gate, d_forget_gate, d_candidate, d_output_gate = self._d_gate_views
        d_cell = self._d_cell
        d_cell.fill(0)
        for t in reversed(range(WINDOW)):
            input_gate, forget_gate, candidate, output_gate, previous_cell, _, tanh_cell, _ = self._views[t]
            direct, d_output = d_outputs[t], self._d_recurrent[t]
            if direct is not None:
                d_output = add(direct, d_output, scratch)
            # With a = d_output * o and b = a * tanh(c): d_cell += a - b tanh(c), and d_o = b - b o.
            a = multiply(d_output, output_gate, scratch)
            b = multiply(a, tanh_cell, d_output_gate)
            subtract(add(d_cell, a, d_cell), multiply(b, tanh_cell, scratch), d_cell)
            subtract(b, multiply(b, output_gate, scratch), d_output_gate)
            # Likewise for the input gate i and the candidate g, with a = d_cell * i and b = a * g.
            a = multiply(d_cell, input_gate, d_candidate)
            b = multiply(a, candidate, d_input_gate)
            subtract(a, multiply(b, candidate, scratch), d_candidate)
            subtract(b, multiply(b, input_gate, scratch), d_input_gate)
            b = multiply(multiply(d_cell, forget_gate, d_cell), previous_cell, d_forget_gate)
            subtract(b, multiply(b, forget_gate, scratch), d_forget_gate)
            transposed, stacked, gradient, d_stacked = self._backward_operands[t]
            gradient.addmm_(self._d_gates, stacked)
            torch.mm(transposed, self._d_gates, out=d_stacked)


class LstmNetwork:
    """The model on batches of one size. It reads `flat` at each pass, so in-place changes take effect."""

    def __init__(self, flat: Tensor, batch: int) -> None:
        self._gradient = torch.zeros_like(flat)
        matrices, gradients = LAYOUT.split_views(flat), LAYOUT.split_views(self._gradient)
        self._first, self._second = (_LstmLayer(matrices[n], gradients[n], batch) for n in ("lstm1", "lstm2"))
        self._dense, self._output = matrices["dense"].numpy(), matrices["output"].numpy()[0]
        self._d_dense, self._d_output = gradients["dense"].numpy(), gradients["output"].numpy()[0]
        self._encoded, self._hidden = (np.ones((width + 1, batch), np.float32) for width in (UNITS, DENSE))

    def forward(self, windows: Weights, dropout_mask: Weights | None = None) -> Weights:
        """Return the value after each of `windows`, (WINDOW, batch). `dropout_mask` is already scaled."""
        self._first.inputs[:, 0] = windows
        self._first.forward()
        self._second.inputs[:] = self._first.outputs
        self._second.forward()
        encoded, hidden = self._encoded[:UNITS], self._hidden[:DENSE]
        encoded[:] = self._second.outputs[-1]
        if dropout_mask is not None:
            encoded *= dropout_mask[:UNITS]
        np.maximum(self._dense @ self._encoded, 0, out=hidden)
        if dropout_mask is not None:
            hidden *= dropout_mask[UNITS:]
        return self._output @ self._hidden

    def compute_gradient(
        self, windows: Weights, targets: Weights, dropout_mask: Weights, output_relu: bool
    ) -> Tensor:
        """Return the flat gradient of the mean squared error, valid until the next call."""
        forecasts = self.forward(windows, dropout_mask)
        d_forecasts = (forecasts - targets) * (2 / len(targets))
        if output_relu:
            d_forecasts *= forecasts > 0
        gradient = self._gradient.zero_()
        np.matmul(self._hidden, d_forecasts, out=self._d_output)
        d_hidden = (
            self._output[:DENSE, None] * d_forecasts * dropout_mask[UNITS:] * (self._hidden[:DENSE] > 0)
        )
        np.matmul(d_hidden, self._encoded.T, out=self._d_dense)
        d_encoded = self._dense.T[:UNITS] @ d_hidden * dropout_mask[:UNITS]
        self._second.backward((None,) * (WINDOW - 1) + (d_encoded,))
        self._first.backward(self._second.d_inputs)
        return gradient
