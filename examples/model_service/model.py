"""The model, and the function that runs it on all the waiting requests' images."""

from collections.abc import Callable

import torch
from torch import nn

import gpusched

SHAPE = (64, 64, 3)
CLASSES = 10

linearize = gpusched.Kernel(
    r"""
    // From display values to amounts of light, with a gamma of 2.
    __global__ void linearize(unsigned char* values, int n) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) values[i] = values[i] * values[i] / 255;
    }""",
    "linearize",
)


def build_model() -> nn.Module:
    """Its weights are random, and the same every time. Load your own here."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model = nn.Sequential(
            nn.Conv2d(3, 16, 4, stride=4),
            nn.ReLU(),
            nn.Conv2d(16, 32, 4, stride=4),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(32 * 4 * 4, CLASSES),
        )
    return model.eval().requires_grad_(False)


def classifier(device: torch.device) -> Callable[..., dict[str, torch.Tensor]]:
    model = build_model().to(device)

    @gpusched.graphed
    def classify(images: gpusched.DeviceArray) -> dict[str, torch.Tensor]:
        n = images.size
        gpusched.current_stream().launch(linearize, images, n, total_threads=n)
        x = torch.from_dlpack(images).permute(0, 3, 1, 2) / 255
        scores = model(x)
        return {"label": scores.argmax(1), "scores": scores}

    return classify
