"""`python -m numerics` prints the values that `tensor/examples/gaussian_process.rs` expects."""

from typing import Any

import torch
from torch import Tensor

X = torch.linspace(0, 10, 120, dtype=torch.float64)
Y = X.sin() + ((torch.arange(120) ** 2 * 7 % 101).double() / 101 - 0.5) * 0.35


def kernel(scales: Tensor, a: Tensor, b: Tensor) -> Tensor:
    length, height, _ = scales.exp()
    return height**2 * (-(((a[:, None] - b) / length) ** 2) / 2).exp()


def covariance(scales: Tensor) -> Tensor:
    return kernel(scales, X, X) + torch.eye(len(X)).double() * scales[2].exp() ** 2


def main() -> None:
    scales = torch.tensor([0, 0, -1], dtype=torch.float64, requires_grad=True)

    def surprise() -> Any:
        scales.grad = None
        loss = -torch.distributions.MultivariateNormal(X * 0, covariance(scales)).log_prob(Y)
        loss.backward()
        return loss

    print("value", [surprise().item()])
    assert scales.grad is not None
    print("gradients", scales.grad.tolist())
    search = "strong_wolfe"
    torch.optim.LBFGS([scales], 1, 200, None, 1e-10, 1e-15, line_search_fn=search).step(surprise)
    print("scales", scales.detach().round(decimals=6).tolist())
    at = torch.tensor([2.5, 9, 12], dtype=torch.float64)
    gain = torch.linalg.solve(covariance(scales), kernel(scales, X, at)).T
    variance = (kernel(scales, at, at) - gain @ kernel(scales, X, at)).diagonal()
    print("predictions", torch.cat([gain @ Y, variance.sqrt()]).round(decimals=6).tolist())


if __name__ == "__main__":
    main()
