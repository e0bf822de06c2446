"""What the compiled bandit round is compared with."""

import numpy as np

from mithridate.bandits.model.requests import PayoffTable


def torch_neural_ucb(traffic: PayoffTable, steps: int) -> int:
    """`neural-ucb` in eager PyTorch, with the arms' gradients batched and the history in place."""
    import torch
    from torch import nn

    torch.set_num_threads(1)
    torch.manual_seed(0)
    slates, rewards = torch.tensor(traffic.requests.arm_features), torch.tensor(traffic.rewards)
    layers = nn.Linear(slates.shape[2], 100), nn.ReLU(), nn.Linear(100, 100), nn.ReLU()
    network = nn.Sequential(*layers, nn.Linear(100, 1))
    weights = list(network.parameters())
    optimiser = torch.optim.SGD(weights, lr=0.01)
    precision = torch.ones(sum(weight.numel() for weight in weights))
    seen, paid = torch.zeros_like(slates[:, 0]), torch.zeros(len(slates))
    for round, contexts in enumerate(slates):
        means = network(contexts)[:, 0]
        pieces = torch.autograd.grad(means, weights, torch.eye(len(means)), is_grads_batched=True)
        squares = torch.cat([piece.flatten(1) for piece in pieces], dim=1) ** 2 / 100
        arm = torch.argmax(means.detach() + (squares / precision).sum(dim=1).sqrt())
        precision += squares[arm]
        seen[round], paid[round] = contexts[arm], rewards[round, arm]
        batches = torch.randint(round + 1, (steps, 32))
        for inputs, targets in zip(seen[batches], paid[batches], strict=True):
            optimiser.zero_grad()
            nn.functional.mse_loss(network(inputs)[:, 0], targets).backward()
            optimiser.step()
    return len(slates)


def matrix_products() -> int:
    """Large float32 products, which run near the core's limit. Returns the operations."""
    size, count = 1_024, 20
    matrix = np.full((size, size), 0.5, np.float32)
    product = np.empty_like(matrix)
    for _ in range(count):
        np.matmul(matrix, matrix, out=product)
    return count * 2 * size**3
